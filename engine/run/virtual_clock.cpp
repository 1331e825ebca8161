#include "engine/run/virtual_clock.hpp"

#include <algorithm>
#include <cmath>

namespace actorflow {
namespace {

// Each step of priority counts a run as this many times smaller, and as this much older.
constexpr double size_step = 4;
constexpr int64_t age_step_ns = 10'000'000;
constexpr int max_size_steps = 8;
constexpr Cost max_cost = 1'000'000'000'000;

}  // namespace

Due VirtualClock::due(Cost cost, int priority) const {
  cost = std::clamp<Cost>(cost, 1, max_cost);
  int64_t slack = 2 * cost;
  if (priority != 0)
    slack = std::llround(static_cast<double>(slack) /
                         std::pow(size_step, std::clamp(priority, -max_size_steps, max_size_steps)));
  const int64_t now = now_.load(std::memory_order_relaxed);
  return {.time = now + slack - priority * age_step_ns, .slack = slack, .arrival = now, .cost = cost};
}

void VirtualClock::work_done(const Due& due) {
  const int64_t share = due.cost / std::max<int64_t>(runs_, 1) + 1;
  // With even shares, those who came with it would end with it. So the clock stops there.
  const int64_t end = due.arrival + due.cost;
  int64_t now = now_.load(std::memory_order_relaxed);
  while (now < end &&
         !now_.compare_exchange_weak(now, std::min(now + share, end), std::memory_order_relaxed)) {
  }
}

}  // namespace actorflow
