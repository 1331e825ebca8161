#include "actors/shared_passes.hpp"

#include <ranges>

#include "actors/actor.hpp"
#include "engine/threads/brief_lock.hpp"

namespace actorflow {

SharedPasses::SharedPasses(Services& services, const Plan& plan, std::shared_ptr<RunCounters> counters)
    : services_(services), counters_(std::move(counters)), progress_(plan.graph.node_limit()) {
  for (NodeId id : plan.order) {
    progress_[id] = total_;
    total_ += plan.kernel(id).cost + 1;  // No two nodes may have the same progress.
  }
}

void SharedPasses::join(NodeId id, SharedFiring firing) {
  const Due due = firing.due;
  auto lock = lock_briefly(mutex_);
  auto group = std::ranges::lower_bound(groups_, progress_[id], {}, &Group::progress);
  if (group == groups_.end() || group->progress != progress_[id])
    group = groups_.insert(group, {progress_[id]});
  auto& firings = group->firings;
  // Each group has a task in the pool. A firing that cannot wait for that one adds another.
  const bool needs_task = firings.empty() || due.horizon() < group->due().time;
  firings.push_back(std::move(firing));
  if (due.time < group->due().time) std::swap(firings.front(), firings.back());
  lock.unlock();
  if (needs_task) services_.pool.defer(due.horizon(), [self = shared_from_this()] { self->start_pass(); });
}

// The group that is furthest on goes on, unless it pays to let one behind catch up. That delays its own runs
// by the gap, and spares those behind a pass of their own over all the rest.
std::vector<SharedPasses::Group>::iterator SharedPasses::choose_group() {
  int64_t horizon = never;
  for (const Group& group : groups_) horizon = std::min(horizon, group.due().horizon());
  const auto is_urgent = [&](const Group& group) { return group.due().time <= horizon; };
  const auto leading = std::prev(std::ranges::find_if(groups_ | std::views::reverse, is_urgent).base());
  const auto for_all = [](const Group& group, Cost each) {
    return static_cast<double>(group.firings.size()) * static_cast<double>(each);
  };
  return std::find_if(groups_.begin(), leading, [&](const Group& behind) {
    return is_urgent(behind) && for_all(*leading, leading->progress - behind.progress) <
                                    for_all(behind, total_ - leading->progress);
  });
}

void SharedPasses::start_pass() {
  auto lock = lock_briefly(mutex_);
  if (groups_.empty()) return;
  const auto group = choose_group();
  std::vector<SharedFiring> firings = std::move(group->firings);
  groups_.erase(group);
  lock.unlock();

  if (firings.size() > 1) {
    ++counters_->shared_passes;
    counters_->shared_firings += std::ssize(firings);
  }
  const SharedFiring first = firings.front();
  Worker worker(services_.scheduler(), first.due.time);
  // To a trace, the node has been waiting for a thread since it joined.
  deliver(&worker, first.node,
          Envelope<SharePass>{{std::move(firings)}, first.subject, first.actor, first.joined});
  worker.drive();
}

}  // namespace actorflow
