#pragma once

#include <atomic>
#include <exception>

#include "engine/threads/parallel.hpp"

namespace actorflow {

/// A place where one thread at a time offers a loop for others to join. The owner works from the front and
/// helpers from the back, so from one kernel to the next each core tends to get the part that its cache
/// holds.
class alignas(64) SharedLoop {
 public:
  /// Returns once every item is done, and rethrows what any of them threw. The result is the part of the
  /// items that the owner did itself. It calls `give_way` between shares, while much of the loop is left.
  double run(int64_t count, double item_ns, int threads, detail::RangeBody body, const void* closure,
             void (*give_way)());
  /// How many more threads the loop on offer has work for.
  int64_t shares_left() const;
  /// Does one share of the loop on offer. Returns false if there is none.
  bool help() { return take_share(false); }

 private:
  // Nobody has taken the units from `front` up to `back`. A unit is one item, or more in a very long loop.
  struct Open {
    uint32_t front = 0, back = 0;
  };
  uint32_t units_left() const;
  bool take_share(bool from_front);

  std::atomic<Open> open_;
  std::atomic<uint32_t> least_share_ = 1, largest_share_ = 1, divisor_ = 1;
  // Whoever holds a share may read these, since the loop cannot end before that share does.
  detail::RangeBody body_ = nullptr;
  const void* closure_ = nullptr;
  int64_t count_ = 0, unit_ = 1;

  alignas(64) std::atomic<uint32_t> units_helped_ = 0;
  uint32_t units_owned_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
};

/// One turn of a busy wait. After many turns it lets other threads have the core.
void spin(int64_t spins);

}  // namespace actorflow
