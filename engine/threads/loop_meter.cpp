#include "engine/threads/loop_meter.hpp"

#include <atomic>
#include <utility>

#include "engine/threads/clock.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

std::atomic<int> meterings = 0;
thread_local LoopTimes times;
thread_local bool is_in_loop = false;

}  // namespace

LoopTimes take_loop_times() { return std::exchange(times, {}); }

LoopMetering::LoopMetering() { ++meterings; }
LoopMetering::~LoopMetering() { --meterings; }

LoopMeter::LoopMeter() {
  if (meterings.load(std::memory_order_relaxed) > 0 && !std::exchange(is_in_loop, true)) started_ = now_ns();
}

LoopMeter::~LoopMeter() {
  if (started_ == 0) return;
  is_in_loop = false;
  const int64_t elapsed = now_ns() - started_;
  times.elapsed += elapsed;
  times.work += static_cast<int64_t>(static_cast<double>(elapsed) * speedup);
  times.middle = started_ + elapsed / 2;
}

std::optional<LoopMeter> meter_if_alone() {
  if (parallel_width() > 1) return std::nullopt;
  return std::optional<LoopMeter>(std::in_place);
}

}  // namespace actorflow
