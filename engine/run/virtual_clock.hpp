#pragma once

#include <atomic>

#include "engine/kernels/cost.hpp"

namespace actorflow {

/// When a piece of work should be done, on the virtual clock.
struct Due {
  int64_t time = 0;
  /// How long it has from its arrival. Work that is due within this of it is about as urgent.
  int64_t slack = 0;
  /// The clock's reading when it came, and its estimated cost.
  int64_t arrival = 0;
  Cost cost = 0;

  /// The last due time that is about as urgent.
  int64_t horizon() const { return time + slack; }
};

/// Gives runs their due times, as in weighted fair queueing. It reads how much work each run in the engine
/// would have had if all shared the threads evenly. So no backlog makes a large run overdue, and a small one
/// still goes first. Yet the clock moves as others finish, so every run's turn comes. Thread-safe.
class VirtualClock {
 public:
  /// For work that arrives now.
  Due due(Cost cost, int priority = 0) const;

  void run_arrived() { ++runs_; }
  void run_left() { --runs_; }
  /// Call it before its run leaves.
  void work_done(const Due& due);

 private:
  // Far from 0, which is more urgent than any priority.
  std::atomic<int64_t> now_ = int64_t{1} << 60;
  std::atomic<int64_t> runs_ = 0;
};

}  // namespace actorflow
