#include "engine/cuda/streams.hpp"

#include <algorithm>

#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

template <class Clock>
void merge(Clock& into, const Clock& other) {
  for (size_t queue = 0; queue < into.size(); ++queue) into[queue] = std::max(into[queue], other[queue]);
}

}  // namespace

Streams::Streams(const Graph& graph, std::vector<std::shared_ptr<DeviceQueue>> queues)
    : queues_(std::move(queues)),
      predecessors_(graph.node_limit()),
      may_fork_(graph.node_limit()),
      node_clocks_(graph.node_limit()) {
  for (NodeId id = 0; id < graph.node_limit(); ++id) {
    if (!graph.contains(id)) continue;
    predecessors_[id] = graph.predecessors(id);
    may_fork_[id] = operator_of(graph.node(id)).work != nullptr;
  }
}

void Streams::reset() {
  std::ranges::fill(node_clocks_, std::nullopt);
  queue_clocks_ = {};
  launches_ = 0;
}

void Streams::begin() {
  reset();
  mark(0);
}

const DeviceEvent& Streams::enqueue(NodeId id, const std::function<void(DeviceQueue&)>& launch) {
  const Clock needed = clock_of(id);
  const size_t queue = choose(needed, may_fork_[id]);
  catch_up(queue, needed);
  try {
    launch(*queues_[queue]);
  } catch (...) {
    mark(queue);  // A part of its work may be on the queue.
    throw;
  }
  const DeviceEvent& end = mark(queue);
  node_clocks_[id] = queue_clocks_[queue];
  return end;
}

void Streams::join() {
  for (const Clock& clock : queue_clocks_) catch_up(0, Clock(clock));
}

const DeviceEvent& Streams::finish(const std::function<void(DeviceQueue&)>& launch) {
  join();
  launch(first());
  return mark(0);
}

// A node that launched nothing passes on the clocks of those before it.
const Streams::Clock& Streams::clock_of(NodeId id) {
  for (std::vector pending{id}; !pending.empty();) {
    const NodeId last = pending.back();
    Clock clock{1};
    for (NodeId earlier : predecessors_[last]) {
      if (node_clocks_[earlier]) {
        merge(clock, *node_clocks_[earlier]);
      } else {
        pending.push_back(earlier);
      }
    }
    if (pending.back() != last) continue;
    pending.pop_back();
    if (!node_clocks_[last]) node_clocks_[last] = clock;
  }
  return *node_clocks_[id];
}

// Goes on with the latest chain that it depends on. Failing that, it takes the queue that has rested longest,
// or if it may not fork, the one that was used last.
size_t Streams::choose(const Clock& needed, bool may_fork) const {
  const auto merit = [&](size_t queue) {
    const int32_t last = queue_clocks_[queue][queue];
    const bool continues = last > 0 && last <= needed[queue];
    return std::pair(continues, continues || !may_fork ? last : -last);
  };
  size_t best = 0;
  for (size_t queue = 1; queue < queues_.size(); ++queue) {
    if (merit(queue) > merit(best)) best = queue;
  }
  return best;
}

void Streams::catch_up(size_t queue, const Clock& needed) {
  for (size_t other = 0; other < queues_.size(); ++other) {
    if (needed[other] > queue_clocks_[queue][other]) queues_[queue]->follow(*events_[needed[other] - 1]);
  }
  merge(queue_clocks_[queue], needed);
}

const DeviceEvent& Streams::mark(size_t queue) {
  if (launches_ == std::ssize(events_)) events_.push_back(gpu().make_event());
  DeviceEvent& event = *events_[launches_];
  queues_[queue]->mark(event);
  queue_clocks_[queue][queue] = ++launches_;
  return event;
}

}  // namespace actorflow
