#include "engine/cluster/replay.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>

#include "engine/check.hpp"

namespace actorflow {
namespace {

template <class T>
using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

template <class T>
T take(LeastFirst<T>& queue) {
  const T least = queue.top();
  queue.pop();
  return least;
}

struct Event {
  // Slots are given out last, so that all the tasks that are ready at one instant compete for them.
  enum Kind : uint8_t { task_finishes, share_runs_out, task_is_ready, slots_are_given_out };
  double time;
  Kind kind;
  int32_t subject;
  auto operator<=>(const Event&) const = default;
};

struct Slots {
  LeastFirst<std::pair<int32_t, TaskId>> waiting;
  int32_t busy = 0;
  TaskId last_freed_by = no_task;
  bool is_due = false;
};

// All its tasks advance at one speed, so one counter measures their progress, and each leaves at a reading
// that is known when it comes.
struct Share {
  LeastFirst<std::pair<double, TaskId>> leaving;
  double progress = 0, read_at = 0, next_departure = 0;

  double speed(double capacity) const {
    return std::min(1.0, capacity / static_cast<double>(leaving.size()));
  }
};

void check_time(double time, std::string_view what) {
  check(std::isfinite(time) && time >= 0, "{} must be a time from 0 up, not {}", what, time);
}

}  // namespace

class Replay::Run {
 public:
  explicit Run(const Replay& replay)
      : replay_(replay),
        unmet_(replay.tasks_.size()),
        slots_(replay.resources_.size()),
        shares_(replay.resources_.size()) {
    timeline_.start.resize(unmet_.size());
    timeline_.finish.resize(unmet_.size());
    timeline_.cause.resize(unmet_.size(), no_task);
    for (const Dependency& dependency : replay.dependencies_) ++unmet_[dependency.to];
  }

  Timeline play() && {
    for (TaskId id = 0; id < replay_.task_count(); ++id) {
      check_time(replay_.task(id).duration, "a task's duration");
      if (unmet_[id] == 0) admit(id);
    }
    release_successors(no_task);
    while (!events_.empty()) handle(take(events_));
    const auto stuck = std::ranges::find_if(unmet_, [](int32_t count) { return count != 0; });
    check(stuck == unmet_.end(), "task {} never starts, because tasks wait for each other in a circle",
          stuck - unmet_.begin());
    return std::move(timeline_);
  }

 private:
  void handle(const Event& event) {
    now_ = event.time;
    switch (event.kind) {
      case Event::task_finishes:
        return finish(event.subject);
      case Event::share_runs_out:
        return leave_share(event.subject);
      case Event::task_is_ready:
        return admit(event.subject);
      case Event::slots_are_given_out:
        return give_out_slots(event.subject);
    }
  }

  void admit(TaskId id) {
    const Task& task = replay_.task(id);
    if (task.resource == no_resource) return start(id);
    if (replay_.resources_[task.resource].is_shared) return join_share(id);
    slots_[task.resource].waiting.emplace(task.priority, id);
    offer_slots(task.resource);
  }

  void start(TaskId id) {
    timeline_.start[id] = now_;
    events_.push({now_ + replay_.task(id).duration, Event::task_finishes, id});
  }

  void finish(TaskId id) {
    timeline_.finish[id] = timeline_.length = now_;
    const ResourceId resource = replay_.task(id).resource;
    if (resource != no_resource && !replay_.resources_[resource].is_shared) {
      --slots_[resource].busy;
      slots_[resource].last_freed_by = id;
      offer_slots(resource);
    }
    release_successors(id);
  }

  // Until a task starts, its start holds the time at which it is ready.
  void release_successors(TaskId id) {
    for (int32_t next = replay_.first_dependency_[id + 1]; next >= 0;) {
      const Dependency& dependency = replay_.dependencies_[next];
      double& ready = timeline_.start[dependency.to];
      if (now_ + dependency.delay >= ready) {
        ready = now_ + dependency.delay;
        timeline_.cause[dependency.to] = id;
      }
      if (--unmet_[dependency.to] == 0) events_.push({ready, Event::task_is_ready, dependency.to});
      next = dependency.next;
    }
  }

  bool can_start_one(ResourceId resource) const {
    return !slots_[resource].waiting.empty() && slots_[resource].busy < replay_.resources_[resource].capacity;
  }

  void offer_slots(ResourceId resource) {
    if (slots_[resource].is_due || !can_start_one(resource)) return;
    slots_[resource].is_due = true;
    events_.push({now_, Event::slots_are_given_out, resource});
  }

  void give_out_slots(ResourceId resource) {
    Slots& slots = slots_[resource];
    slots.is_due = false;
    while (can_start_one(resource)) {
      const TaskId id = take(slots.waiting).second;
      if (timeline_.start[id] < now_) timeline_.cause[id] = slots.last_freed_by;
      ++slots.busy;
      start(id);
    }
  }

  void join_share(TaskId id) {
    const Task& task = replay_.task(id);
    Share& share = shares_[task.resource];
    if (!share.leaving.empty())
      share.progress += (now_ - share.read_at) * share.speed(replay_.resources_[task.resource].capacity);
    timeline_.start[id] = now_;
    share.leaving.emplace(share.progress + task.duration, id);
    plan_departure(task.resource);
  }

  void leave_share(ResourceId resource) {
    Share& share = shares_[resource];
    // A newcomer has moved the departure that this event was for.
    if (share.leaving.empty() || share.next_departure != now_) return;
    const auto [progress, id] = take(share.leaving);
    share.progress = progress;
    if (!share.leaving.empty()) plan_departure(resource);
    finish(id);
  }

  void plan_departure(ResourceId resource) {
    Share& share = shares_[resource];
    const double left = std::max(0.0, share.leaving.top().first - share.progress);
    share.read_at = now_;
    share.next_departure = now_ + left / share.speed(replay_.resources_[resource].capacity);
    events_.push({share.next_departure, Event::share_runs_out, resource});
  }

  const Replay& replay_;
  Timeline timeline_;
  std::vector<int32_t> unmet_;
  std::vector<Slots> slots_;
  std::vector<Share> shares_;
  LeastFirst<Event> events_;
  double now_ = 0;
};

ResourceId Replay::add_slots(int32_t count) {
  check(count >= 1, "a resource needs at least one slot, not {}", count);
  resources_.push_back({static_cast<double>(count), false});
  return static_cast<ResourceId>(resources_.size() - 1);
}

ResourceId Replay::add_shared(double capacity) {
  check(capacity > 0, "a shared resource needs a capacity above 0, not {}", capacity);
  resources_.push_back({capacity, true});
  return static_cast<ResourceId>(resources_.size() - 1);
}

TaskId Replay::add_task(Task task) {
  check(task.resource >= no_resource && task.resource < std::ssize(resources_), "there is no resource {}",
        task.resource);
  check(task_count() < std::numeric_limits<TaskId>::max() - 1, "there are too many tasks to replay");
  tasks_.push_back(task);
  first_dependency_.push_back(-1);
  return task_count() - 1;
}

void Replay::add_dependency(TaskId from, TaskId to, double delay) {
  check(from >= no_task && from < task_count() && to >= 0 && to < task_count(),
        "a dependency joins tasks {} and {}, but there are {}", from, to, task_count());
  check(dependencies_.size() < std::numeric_limits<int32_t>::max(),
        "there are too many dependencies to replay");
  check_time(delay, "a dependency's delay");
  int32_t& first = first_dependency_[from + 1];
  dependencies_.push_back({to, first, delay});
  first = static_cast<int32_t>(dependencies_.size() - 1);
}

Timeline Replay::run() const { return Run(*this).play(); }

}  // namespace actorflow
