#include "engine/threads/shared_loop.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "engine/multiples.hpp"

namespace actorflow {
namespace {

constexpr int64_t max_units = 1 << 20;
// Taking a share moves a cache line between cores, which is not worth it for less work than this.
constexpr double least_share_ns = 1500;
// Urgent work waits for a thread to end its share.
constexpr double largest_share_ns = 1'000'000;
// With less than this left, a pause costs more in thread switches and cold caches than anyone gains.
constexpr double long_rest_ns = 5'000'000;

}  // namespace

double SharedLoop::run(int64_t count, double item_ns, int threads, detail::RangeBody body,
                       const void* closure, void (*give_way)()) {
  body_ = body;
  closure_ = closure;
  count_ = count;
  unit_ = divide_up(count, max_units);
  const auto units = static_cast<uint32_t>(divide_up(count, unit_));
  const auto units_for = [&](double nanoseconds) {
    return static_cast<uint32_t>(
        std::clamp<double>(nanoseconds / item_ns / static_cast<double>(unit_), 1, units));
  };
  const uint32_t long_units = units_for(long_rest_ns);
  least_share_.store(units_for(least_share_ns), std::memory_order_relaxed);
  largest_share_.store(units_for(largest_share_ns), std::memory_order_relaxed);
  divisor_.store(threads == 1 ? 1 : threads + 1, std::memory_order_relaxed);
  units_helped_.store(0, std::memory_order_relaxed);
  units_owned_ = 0;
  open_.store({0, units}, std::memory_order_release);

  while (take_share(true)) {
    if (long_units < units && units_left() >= long_units) give_way();
  }
  for (int64_t spins = 0; units_helped_.load(std::memory_order_acquire) + units_owned_ != units; ++spins)
    spin(spins);
  if (has_failed_.load(std::memory_order_relaxed) && has_failed_.exchange(false))
    std::rethrow_exception(std::exchange(error_, nullptr));
  return static_cast<double>(units_owned_) / units;
}

uint32_t SharedLoop::units_left() const {
  const Open open = open_.load(std::memory_order_relaxed);
  return open.back - open.front;
}

int64_t SharedLoop::shares_left() const {
  const uint32_t left = units_left();
  return left == 0 ? 0 : divide_up(left, least_share_.load(std::memory_order_relaxed));
}

// Shares shrink as the loop does, so all threads finish at about the same time.
bool SharedLoop::take_share(bool from_front) {
  Open open = open_.load(std::memory_order_relaxed), rest;
  uint32_t share = 0;
  do {
    const uint32_t left = open.back - open.front;
    if (left == 0) return false;
    share = std::min(left / divisor_.load(std::memory_order_relaxed),
                     largest_share_.load(std::memory_order_relaxed));
    share = std::min(left, std::max(share, least_share_.load(std::memory_order_relaxed)));
    rest = from_front ? Open{open.front + share, open.back} : Open{open.front, open.back - share};
  } while (!open_.compare_exchange_weak(open, rest, std::memory_order_acquire, std::memory_order_relaxed));

  const int64_t first = from_front ? open.front : rest.back;
  try {
    body_(closure_, first * unit_, std::min(count_, (first + share) * unit_));
  } catch (...) {
    if (!has_failed_.exchange(true)) error_ = std::current_exception();
  }
  if (from_front) {
    units_owned_ += share;
  } else {
    units_helped_.fetch_add(share, std::memory_order_release);
  }
  return true;
}

void spin(int64_t spins) {
  if (spins < 4096) {
    hwy::Pause();
  } else {
    std::this_thread::yield();
  }
}

}  // namespace actorflow
