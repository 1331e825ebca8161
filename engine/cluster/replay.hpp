// Virtual time: a discrete-event replay on one thread. It computes no values, and the same tasks always give
// the same times. Times are in whatever unit the caller uses.
#pragma once

#include <cstdint>
#include <vector>

namespace actorflow {

using TaskId = int32_t;
using ResourceId = int32_t;
inline constexpr TaskId no_task = -1;
inline constexpr ResourceId no_resource = -1;

struct Task {
  /// How long it takes with its resource to itself.
  double duration = 0;
  /// With none, it starts as soon as it is ready.
  ResourceId resource = no_resource;
  /// Among the tasks that wait for a slot the lowest number goes first, and then the one that was added
  /// first.
  int32_t priority = 0;
};

/// When each task ran, by id.
struct Timeline {
  std::vector<double> start, finish;
  /// What it waited for last: a task that it depends on, or the one whose slot it took over.
  std::vector<TaskId> cause;
  /// When the last task finished.
  double length = 0;
};

/// Tasks, what orders them, and what they compete for. A task takes about 50 bytes and a dependency 20, and a
/// run takes time near linear in their number.
class Replay {
 public:
  /// Runs so many tasks at once, each to its end, as a pool of threads does.
  ResourceId add_slots(int32_t count);
  /// Runs all its tasks at once, as a link does. Where there are more than `capacity`, they share that much
  /// speed equally.
  ResourceId add_shared(double capacity = 1);

  TaskId add_task(Task task);
  /// `to` is not ready until `delay` after `from` has finished. With `no_task` for `from`, that is after the
  /// start of the replay.
  void add_dependency(TaskId from, TaskId to, double delay = 0);

  /// For trying other durations.
  Task& task(TaskId id) { return tasks_[id]; }
  const Task& task(TaskId id) const { return tasks_[id]; }
  TaskId task_count() const { return static_cast<TaskId>(tasks_.size()); }

  /// Fails where tasks wait for each other in a circle.
  Timeline run() const;

 private:
  class Run;
  struct Resource {
    double capacity;
    bool is_shared;
  };
  // The dependencies on one task form a list.
  struct Dependency {
    TaskId to;
    int32_t next;
    double delay;
  };

  std::vector<Resource> resources_;
  std::vector<Task> tasks_;
  std::vector<Dependency> dependencies_;
  // The head of each task's list, after that of the replay's start.
  std::vector<int32_t> first_dependency_{-1};
};

}  // namespace actorflow
