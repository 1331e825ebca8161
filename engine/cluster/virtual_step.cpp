#include "engine/cluster/virtual_step.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace actorflow {
namespace {

// The tasks at which ranks wait for each other. Each is made by whichever rank asks first.
class Meetings {
 public:
  explicit Meetings(Replay& replay) : replay_(replay) {}

  // Passed when what a pass needs from its neighbour has arrived.
  TaskId arrival(int replica, int stage, int32_t pass, int32_t micro_batch) {
    return find(arrivals_, {replica, stage, pass, micro_batch});
  }

  // Passed when all of a group have come to one collective.
  TaskId gathering(int replica, int stage, const NodeWork& node) {
    const Group group = node.communication->group;
    const bool joins_stages = group == Group::pipeline || group == Group::model;
    return find(gatherings_,
                {joins_copies(group) ? absent : replica, joins_stages ? absent : stage, node.name});
  }

 private:
  template <class Key>
  TaskId find(std::map<Key, TaskId>& tasks, const std::type_identity_t<Key>& key) {
    const auto [entry, is_new] = tasks.try_emplace(key);
    if (is_new) entry->second = replay_.add_task({});
    return entry->second;
  }

  Replay& replay_;
  std::map<std::tuple<int, int, int32_t, int32_t>, TaskId> arrivals_;
  std::map<std::tuple<int, int, std::string_view>, TaskId> gatherings_;
};

}  // namespace

// Writes one rank's tasks.
class VirtualStep::Builder {
 public:
  Builder(const StepWork& step, const Stack& stack, Replay& replay, Meetings& meetings, int replica,
          SimulatedRank& rank)
      : step_(step),
        overlap_(stack.overlap),
        replay_(replay),
        meetings_(meetings),
        rank_(rank),
        replica_(replica),
        copy_(step.layout().coordinates(rank.rank).data),
        device_(replay.add_shared()),
        host_link_(replay.add_shared()),
        network_link_(replay.add_shared()) {}

  void add_step() {
    const ParallelLayout& layout = step_.layout();
    const auto schedule =
        one_forward_one_backward(rank_.stage, layout.pipeline, step_.micro_batches(), layout.interleave);
    const StageWork& work = work_of(schedule.back());
    tasks_.resize(work.nodes.size(), no_task);
    for (const MicroBatchPass& scheduled : schedule) add_pass(scheduled);
    for (auto place = work.first_update(); place < std::ssize(work.nodes); ++place)
      tasks_[place] = work.nodes[place].communication ? add_update_collective(work, place)
                                                      : add_update_kernel(work, place);
  }

 private:
  const StageWork& work_of(MicroBatchPass scheduled) const {
    return step_.of(rank_.stage, step_.share(copy_), scheduled.micro_batch);
  }

  TaskId add_after(TaskId earlier, Task task, double delay = 0) {
    const TaskId id = replay_.add_task(task);
    replay_.add_dependency(earlier, id, delay);
    return id;
  }

  TaskId add_to_device(double duration) {
    rank_.busy_us += duration;
    return last_on_device_ = add_after(last_on_device_, {duration, device_});
  }

  // Where the last micro-batch's passes are cut: after each node that the update's collectives wait for.
  static std::set<int32_t> cuts_of(const StageWork& work, int32_t first, int32_t end) {
    std::set<int32_t> cuts;
    for (const NodeWork& node : std::span(work.nodes).subspan(work.first_update())) {
      const int32_t cut =
          node.communication && !node.needs.empty() ? std::ranges::max(node.needs) + 1 : first;
      if (cut > first && cut < end) cuts.insert(cut);
    }
    return cuts;
  }

  void add_pass(MicroBatchPass scheduled) {
    const StageWork& work = work_of(scheduled);
    const int32_t index = index_of(scheduled, work.passes()), end = work.pass_starts[index + 1];
    const PassTimes& pass = rank_.clock.pass(work, index);
    const bool is_last = scheduled.micro_batch + 1 == step_.micro_batches();
    std::set<int32_t> cuts = is_last ? cuts_of(work, pass.first, end) : std::set<int32_t>();
    cuts.insert(end);

    int32_t first = pass.first;
    double begun = 0;
    for (int32_t cut : cuts) {
      const double ended =
          cut == end ? pass.length_us : std::max(begun, pass.nodes[cut - 1 - pass.first].finish);
      const TaskId task = add_to_device(ended - begun);
      if (first == pass.first && step_.layout().pipeline > 1)
        replay_.add_dependency(meetings_.arrival(replica_, rank_.stage, index, scheduled.micro_batch), task);
      if (is_last) std::fill(tasks_.begin() + first, tasks_.begin() + cut, task);
      rank_.pieces.push_back({task, scheduled.micro_batch, first, cut, &pass, {begun, ended}});
      first = cut;
      begun = ended;
    }
    rank_.communication_us += pass.communication_us;
    for (int32_t place : pass.sends) add_send(work, place, scheduled);
  }

  TaskId add_transfer(const StageWork& work, int32_t place, int32_t micro_batch, TaskId earlier) {
    const NodeWork& node = work.nodes[place];
    const CollectiveCost cost = rank_.clock.communication_cost(node);
    const ResourceId link = rank_.clock.leaves_host(*node.communication) ? network_link_ : host_link_;
    const TaskId task = add_after(earlier, {cost.transfer_us, link}, cost.latency_us);
    rank_.communication_us += cost.total_us();
    rank_.pieces.push_back({task, micro_batch, place, place + 1});
    return task;
  }

  void add_send(const StageWork& work, int32_t place, MicroBatchPass scheduled) {
    const auto receiver = static_cast<int>(work.nodes[place].communication->stages.at(1));
    // What goes round to the pipeline's other end is for the next chunk there.
    const bool goes_round = scheduled.is_backward ? receiver > rank_.stage : receiver < rank_.stage;
    const int32_t index = index_of(scheduled, work.passes()) + (goes_round ? 1 : 0);
    replay_.add_dependency(add_transfer(work, place, scheduled.micro_batch, last_on_device_),
                           meetings_.arrival(replica_, receiver, index, scheduled.micro_batch));
  }

  void wait_for_needs(const NodeWork& node, TaskId task) {
    for (int32_t need : node.needs) replay_.add_dependency(tasks_[need], task);
  }

  // The host has launched the update while the device was still busy with the pass.
  TaskId add_update_kernel(const StageWork& work, int32_t place) {
    const TaskId task = add_to_device(rank_.clock.kernel_us(work.nodes[place]));
    wait_for_needs(work.nodes[place], task);
    rank_.pieces.push_back({task, step_.micro_batches() - 1, place, place + 1});
    return task;
  }

  TaskId add_update_collective(const StageWork& work, int32_t place) {
    const NodeWork& node = work.nodes[place];
    const TaskId start = meetings_.gathering(replica_, rank_.stage, node);
    wait_for_needs(node, start);
    const TaskId task = add_transfer(work, place, step_.micro_batches() - 1, start);
    if (!joins_copies(node.communication->group)) return task;
    replay_.add_dependency(std::exchange(last_reduction_, task), start);
    // The part of the device that it takes from whatever runs meanwhile.
    add_after(start, {(1 - overlap_) * rank_.clock.communication_cost(node).total_us(), device_});
    return task;
  }

  const StepWork& step_;
  double overlap_;
  Replay& replay_;
  Meetings& meetings_;
  SimulatedRank& rank_;
  int replica_, copy_;
  ResourceId device_, host_link_, network_link_;
  TaskId last_on_device_ = no_task, last_reduction_ = no_task;
  // By place, for the last micro-batch and the update.
  std::vector<TaskId> tasks_;
};

VirtualStep::VirtualStep(const StepWork& work, const Cluster& cluster, const Scenario& scenario,
                         LinkTime links)
    : work_(work), timing_(work, cluster, scenario, links) {
  Replay replay;
  Meetings meetings(replay);
  for (int index = 0; const Replica& replica : fold_replicas(work, timing_.hosts, scenario.stragglers)) {
    for (int stage = 0; stage < work.layout().pipeline; ++stage) {
      const int rank = replica.ranks[stage];
      ranks_.push_back({rank, stage, replica.count, RankClock(timing_, rank, replica.slowdowns[stage])});
      Builder(work, timing_.stack(), replay, meetings, index, ranks_.back()).add_step();
    }
    ++index;
  }
  timeline_ = replay.run();
}

}  // namespace actorflow
