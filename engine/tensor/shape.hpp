#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/multiples.hpp"

namespace actorflow {

using Shape = std::vector<int64_t>;
/// The distance between neighbours along each axis, in elements.
using Strides = std::vector<int64_t>;

/// The number of elements in a shape, or in a part of one.
inline int64_t count_of(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

Strides row_major_strides(const Shape& shape);

/// The strides that read a row-major tensor of shape `from` as if it were broadcast to `to`.
Strides broadcast_strides(const Shape& from, const Shape& to);

/// Resolves an axis that may count from the end. Fails if it is out of range.
size_t resolve_axis(int64_t axis, size_t rank);

/// A shape seen as three axes: those before `axis`, `axis` itself, and those after it.
struct AxisSplit {
  int64_t outer, size, inner;
};
AxisSplit split_at(const Shape& shape, size_t axis);

/// Steps a multi-index through `shape` in row-major order. Returns false after the last one.
bool advance(std::span<int64_t> index, std::span<const int64_t> shape);

}  // namespace actorflow
