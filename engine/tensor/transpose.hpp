#pragma once

#include <cstddef>
#include <cstdint>

namespace actorflow {

/// Writes `to[column][row] = from[row][column]`, for any four-byte elements.
void transpose(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows,
               int64_t columns);

/// Writes `width` pixels of four bytes from up to four planes, which are `plane` bytes apart. The pixels'
/// other bytes stay.
void interleave_bytes(std::byte* pixels, const std::byte* planes, int64_t plane, int64_t channels,
                      int64_t width);

}  // namespace actorflow
