// Measures how much of a thread's time could be shared out, which is what more threads would shorten.
#pragma once

#include <cstdint>
#include <optional>

namespace actorflow {

struct LoopTimes {
  /// Nanoseconds in parallel loops, and what they would have taken one thread.
  int64_t elapsed = 0, work = 0;
  /// The time halfway through the last of them.
  int64_t middle = 0;
};

/// This thread's, since it last asked.
LoopTimes take_loop_times();

/// Loops are measured only while one of these lives.
class LoopMetering {
 public:
  LoopMetering();
  LoopMetering(const LoopMetering&) = delete;
  ~LoopMetering();
};

/// Lives as long as one loop runs. One inside another counts for nothing.
class LoopMeter {
 public:
  LoopMeter();
  LoopMeter(const LoopMeter&) = delete;
  ~LoopMeter();

  /// Over what the owner would have taken alone.
  double speedup = 1;

 private:
  int64_t started_ = 0;
};

/// For a kernel that cuts its work by `parallel_width`. On one thread it may make no loop, yet more would
/// share it.
std::optional<LoopMeter> meter_if_alone();

}  // namespace actorflow
