#pragma once

#include <array>

#include "engine/kernels/vector/windows.hpp"

// A depthwise convolution of bytes. One dot product takes the bytes of a channel from four lines at once.
namespace actorflow {

/// Writes `count` words, each of the bytes at one place of the four lines.
void stack_lines(float* words, const std::array<const std::byte*, 4>& lines, int64_t count);

/// `depthwise_line` on such words, which must hold the padding. The sums are int32, and start from `starts`.
void depthwise_byte_line(const WindowLine& line, const float* weights, const float* starts);

}  // namespace actorflow
