#include "engine/cuda/gpu_executor.hpp"

#include <algorithm>
#include <utility>

#include "engine/check.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

constexpr size_t max_histories = 8;
// Past this, the time that it takes to wake two threads is lost in the wait.
constexpr int64_t max_watch_ns = 10'000'000;

struct SharedQueue {
  std::mutex mutex;
  std::unique_ptr<DeviceQueue> queue = gpu().make_queue();
};

// The lanes of a rank share its parameters, in an order that only their messages keep. On one queue, the
// device keeps it too.
std::shared_ptr<SharedQueue> queue_of(const Rank& rank) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<SharedQueue>> queues;
  const std::lock_guard lock(mutex);
  auto queue = queues[rank.index].lock();
  if (!queue) queues[rank.index] = queue = std::make_shared<SharedQueue>();
  return queue;
}

Tensor pinned_like(const Tensor& tensor) {
  const auto block = gpu().allocate_pinned(tensor.byte_size());
  return {on(Device::host, tensor.form()), tensor.shape(), block.get(), block};
}

Tensor copied(DeviceQueue& queue, Tensor to, const Tensor& from) {
  queue.copy(to.bytes(), from.bytes(), from.byte_size());
  return to;
}

}  // namespace

GpuExecutor::GpuExecutor(const Plan& plan)
    : Executor(plan), is_on_gpu_(plan.graph.node_limit()), waits_(plan.graph.node_limit()) {
  for (NodeId id : plan.order) is_on_gpu_[id] = is_on_gpu(plan.kernel(id));
}

GpuExecutor::~GpuExecutor() { const std::lock_guard lock(waking_); }

void GpuExecutor::open_streams(const Rank* rank) {
  fault_ = gpu().allocate_pinned(sizeof(int32_t));
  std::vector<std::shared_ptr<DeviceQueue>> queues;
  if (rank != nullptr) {
    const auto shared = queue_of(*rank);
    mutex_ = {shared, &shared->mutex};
    queues.emplace_back(shared, shared->queue.get());
  } else {
    mutex_ = std::make_shared<std::mutex>();
    while (queues.size() < Streams::max_queues) queues.push_back(gpu().make_queue());
  }
  streams_.emplace(plan_.graph, std::move(queues));
}

void GpuExecutor::recall(const std::shared_ptr<const Binding>& binding) {
  const int64_t arena_bytes = frame_.arena_bytes(Device::cuda);
  if (std::exchange(arena_bytes_, arena_bytes) != arena_bytes) histories_.clear();
  const auto found = std::ranges::find(histories_, binding, &History::binding);
  if (found != histories_.end()) return histories_.splice(histories_.begin(), histories_, found);
  histories_.push_front({binding});
  if (histories_.size() > max_histories) histories_.pop_back();
}

void GpuExecutor::begin(Observers observers) {
  const std::span inputs = frame_.inputs();
  const Rank* rank = frame_.run_context().rank;
  is_timed_ = observers.is_timed;
  if (!streams_) open_streams(rank);
  const std::lock_guard lock(*mutex_);
  recall(frame_.binding());
  History& history = histories_.front();
  const bool may_replay = !observers.is_dumped && !is_timed_ && rank == nullptr;
  if (may_replay && history.is_steady && !history.was_tried) record();

  DeviceQueue& queue = streams_->first();
  std::fill_n(fault_.get(), sizeof(int32_t), std::byte{});
  streams_->reset();
  has_begun_ = true;
  gives_device_outputs_ = std::ranges::any_of(inputs, [](const Tensor& input) { return is_on_gpu(input); });
  if (gives_device_outputs_) queue.follow_program();
  if (is_timed_) {
    timers_.resize(plan_.graph.node_limit());
    auto& origin = timers_[plan_.graph.input_node()].start = gpu().make_event(true);
    queue.mark(*origin);
    start_time_ = now_ns();
  }
  for (size_t port = 0; port < inputs.size(); ++port) {
    const ValueId id = plan_.graph.inputs()[port];
    if (is_on_gpu(plan_.graph.value(id).form)) upload(queue, frame_.tensor(id), inputs[port]);
  }
  is_replaying_ = may_replay && history.recording;
  if (is_replaying_) queue.replay(*history.recording);
  streams_->begin();
}

bool GpuExecutor::is_recordable() const {
  const Binding& binding = *histories_.front().binding;
  const auto is_fixed = [&](ValueId id) {
    return id == absent || plan_.graph.value(id).is_constant() || binding.places[id].known ||
           (is_on_gpu(plan_.graph.value(id).form) && binding.places[id].offset);
  };
  return std::ranges::all_of(plan_.order, [&](NodeId id) {
    const Node& node = plan_.graph.node(id);
    if (!is_on_gpu_[id] || binding.firings[id].action == Binding::Action::none) return true;
    return std::ranges::all_of(node.inputs, is_fixed) && std::ranges::all_of(node.outputs, is_fixed) &&
           operator_of(node).kind != Kind::random;
  });
}

// In the plan's order, so that the recording does not depend on how the actors were scheduled.
void GpuExecutor::record() {
  History& history = histories_.front();
  history.was_tried = true;
  if (!is_recordable()) return;
  const auto enqueue_all = [&] {
    streams_->begin();
    for (NodeId id : plan_.order) {
      if (is_on_gpu_[id]) enqueue(id);
    }
    streams_->join();
  };
  try {
    history.recording = streams_->first().record(enqueue_all);
  } catch (const Error&) {
    // Another thread of the program can spoil a recording, by waiting for the whole device. The actors launch
    // as before, and meet any real fault themselves.
    return;
  }
}

void GpuExecutor::fire(NodeId id) {
  if (!is_on_gpu_[id]) return frame_.compute(id);
  if (is_replaying_) return;
  const std::lock_guard lock(*mutex_);
  enqueue(id);
}

void GpuExecutor::store(NodeId id, const Tensor& parameter, const Tensor& written) {
  const std::lock_guard lock(*mutex_);
  streams_->enqueue(id, [&](DeviceQueue& queue) {
    if (is_on_gpu(parameter) && !is_on_gpu(written)) return upload(queue, parameter, written);
    queue.synchronize();
    convert_into(parameter, written);
  });
}

void GpuExecutor::enqueue(NodeId id) {
  if (histories_.front().binding->firings[id].action == Binding::Action::none) return;
  streams_->enqueue(id, [&](DeviceQueue& queue) {
    if (!is_timed_) return launch(id, queue);
    Timer& timer = timers_[id];
    if (!timer.finish) timer = {gpu().make_event(true), gpu().make_event(true)};
    queue.mark(*timer.start);
    launch(id, queue);
    queue.mark(*timer.finish);
    timed_nodes_.push_back(id);
  });
}

void GpuExecutor::launch(NodeId id, DeviceQueue& queue) {
  queue.fault = reinterpret_cast<int32_t*>(fault_.get());
  queue.signature = id + 1;
  frame_.compute(id, &queue);
  has_stalled_ |= std::exchange(queue.has_stalled, false);
  const Call call = frame_.call(id);
  for (const Tensor* output : call.outputs()) {
    if (output != nullptr && output->owner()) held_.push_back(output->owner());
  }
  if (call.node().op == to_device_op) upload(queue, call.output(), call.input(0));
  if (call.node().op == to_host_op)
    waits_[id].download = copied(queue, pinned_like(call.input(0)), call.input(0));
}

void GpuExecutor::upload(DeviceQueue& queue, const Tensor& to, const Tensor& from) {
  Tensor source = from;
  if (!is_on_gpu(from) || from.layout() != to.layout()) convert_into(source = pinned_like(to), from);
  held_.push_back(source.owner());
  copied(queue, to, source);
}

void GpuExecutor::copy_outputs(DeviceQueue& queue) {
  const Call call = frame_.call(plan_.graph.output_node());
  for (const Tensor* output : call.inputs()) {
    Tensor& copy = outputs_.emplace_back();
    if (!is_on_gpu(*output)) continue;
    copy =
        copied(queue, gives_device_outputs_ ? Tensor(output->form(), output->shape()) : pinned_like(*output),
               *output);
  }
}

bool GpuExecutor::defers(NodeId id, Waiter& waiter) {
  const auto dumped = waiter.values_to_dump();
  Wait& wait = waits_[id];
  const bool is_last = id == plan_.graph.output_node();
  if (!has_begun_ || wait.state == Wait::over || (!is_last && !dumped && !wait.download)) return false;
  if (std::exchange(wait.state, Wait::over) == Wait::pending) {
    complete(id);
    return false;
  }
  std::unique_lock lock(*mutex_);
  // Even if the copies fail, the node waits for the work before them.
  const auto copy = [&](DeviceQueue& queue) {
    try {
      if (is_last) copy_outputs(queue);
      for (ValueId value : dumped.value_or(std::vector<ValueId>{})) {
        const Tensor& tensor = frame_.tensor(value);
        if (is_on_gpu(tensor) && !wait.mirrors.contains(value))
          wait.mirrors[value] = copied(queue, pinned_like(tensor), tensor);
      }
    } catch (...) {
      wait.error = std::current_exception();
    }
  };
  const DeviceEvent& end = is_last ? streams_->finish(copy) : streams_->enqueue(id, copy);
  lock.unlock();
  for (const int64_t until = now_ns() + max_watch_ns; waiter.is_idle() && now_ns() < until;) {
    if (!end.is_reached()) continue;
    complete(id);
    return false;
  }
  wait.state = Wait::pending;
  gpu().when_reached(end, [this, &wait, wake = waiter.waker()](const std::exception_ptr& error) mutable {
    const std::lock_guard waking(waking_);
    if (error) wait.error = error;
    std::exchange(wake, nullptr)();
  });
  return true;
}

void GpuExecutor::complete(NodeId id) {
  const Wait& wait = waits_[id];
  if (wait.error) std::rethrow_exception(wait.error);
  if (const int32_t culprit = *reinterpret_cast<volatile int32_t*>(fault_.get()); culprit != 0)
    fail("{}: an index is out of range", plan_.graph.node(culprit - 1));
  if (wait.download) frame_.call(id).output().copy_from(wait.download);
}

const Tensor& GpuExecutor::readable(NodeId id, ValueId value) const {
  const auto found = waits_[id].mirrors.find(value);
  return found == waits_[id].mirrors.end() ? frame_.tensor(value) : found->second;
}

void GpuExecutor::hand_over(std::vector<Tensor>& outputs) {
  for (size_t port = 0; port < outputs.size(); ++port) {
    Tensor& output = outputs[port];
    if (outputs_[port]) output = gives_device_outputs_ ? std::move(outputs_[port]) : outputs_[port].clone();
    if (gives_device_outputs_) output = convert(output, on(Device::cuda, output.form()));
  }
  if (!is_replaying_) histories_.front().is_steady = !has_stalled_;
}

std::vector<DeviceSpan> GpuExecutor::spans() const {
  std::vector<DeviceSpan> spans;
  for (NodeId id : timed_nodes_) {
    const DeviceEvent& origin = *timers_[plan_.graph.input_node()].start;
    spans.push_back({id, start_time_ + timers_[id].start->nanoseconds_since(origin),
                     start_time_ + timers_[id].finish->nanoseconds_since(origin)});
  }
  return spans;
}

void GpuExecutor::end() {
  has_begun_ = is_replaying_ = has_stalled_ = false;
  for (Wait& wait : waits_) {
    if (wait.state != Wait::none || wait.download) wait = {};
  }
  timed_nodes_.clear();
  outputs_.clear();
  held_.clear();
  Executor::end();
}

}  // namespace actorflow
