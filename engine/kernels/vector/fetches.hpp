#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace actorflow {

/// Memory that is needed next, for an inner loop to fetch a little at each turn. The processor's own guesses
/// stop at a stride, and do not run on while a kernel works in cache.
class Fetches {
 public:
  /// Where a loop has got to. It is a value, so that it stays in registers.
  struct Cursor {
    void tick() {
      __builtin_prefetch(next[0], 0, 2);
      __builtin_prefetch(next[1], 0, 2);
      next = std::min(next + step, last);
    }

    const float* const* next;
    const float* const* last;
    int64_t step;
  };

  /// This thread's list, emptied.
  static Fetches& fresh();

  Fetches& add(const float* data, int64_t rows, int64_t stride, int64_t columns);
  /// Ends the list, to be fetched within so many turns if two lines a turn are enough.
  Cursor over(int64_t ticks);

 private:
  std::vector<const float*> lines_;
  int64_t count_ = 0;
};

}  // namespace actorflow
