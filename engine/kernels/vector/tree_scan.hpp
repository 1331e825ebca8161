// Small decision trees, with rows in the lanes of vectors.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

namespace actorflow {

/// The rows that go through the trees together.
inline constexpr int64_t tree_block_rows = 64;

/// A float as an integer that sorts as it does. Both zeros are 0, and NaN is the largest.
template <class T>
using TreeKey = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
TreeKey<T> tree_key(T value) {
  using Key = TreeKey<T>;
  constexpr Key largest = std::numeric_limits<Key>::max();
  const Key bits = std::bit_cast<Key>(value), magnitude = bits & largest,
            sign = bits >> (8 * sizeof(Key) - 1);
  return magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity()) ? largest
                                                                            : (magnitude ^ sign) - sign;
}

/// The keys from one to another, which may wrap round from the largest to the smallest. So one subtraction
/// and one comparison make any of a branch's tests, with NaN on either side.
template <class Key>
struct KeyRange {
  using Unsigned = std::make_unsigned_t<Key>;
  static constexpr Unsigned half = Unsigned{1} << (8 * sizeof(Key) - 1);

  static KeyRange between(Key first, Key last) {
    return {static_cast<Key>(Unsigned(first) + half),
            static_cast<Key>(Unsigned(last) - Unsigned(first) + half)};
  }
  /// The other keys, of which there must be some.
  KeyRange complement() const {
    const Unsigned first = Unsigned(shift) - half;
    return between(static_cast<Key>(Unsigned(shift) + Unsigned(limit) + 1), static_cast<Key>(first - 1));
  }
  bool excludes(Key key) const { return static_cast<Key>(Unsigned(key) - Unsigned(shift)) > limit; }

  Key shift, limit;
};

/// Rows that are at `from`, and whose key in the column is outside the range, go to `to`.
template <class Key>
struct ScanStep {
  int64_t column;
  KeyRange<Key> range;
  Key from, to;
};

/// Takes a block of rows from `start` through all the steps, and gives where each ends. `keys` holds a column
/// after a column.
void scan_tree(std::span<const ScanStep<int32_t>> steps, int32_t start, const int32_t* keys, int32_t* ends);
void scan_tree(std::span<const ScanStep<int64_t>> steps, int64_t start, const int64_t* keys, int64_t* ends);

}  // namespace actorflow
