#pragma once

#include "engine/kernels/vector/panels.hpp"

// Windows that slide over channels-last images with at least a vector of channels, one line of the result at
// a time.
namespace actorflow {

struct WindowLine {
  /// The first input line that the windows touch, and how many they do.
  const float* input;
  int64_t lines;
  int64_t width, channels;
  /// Along the line.
  int64_t kernel, stride, pad;
  float* output;
  int64_t out_width;
  /// Where the input is a ring of lines: how many lie before its end, and how many it holds.
  int64_t lines_before_wrap = INT64_MAX, ring_lines = 0;
  /// For a depthwise convolution: the distance between taps, along a line and from line to line.
  int64_t dilation = 1, line_dilation = 1;

  const float* start_of(int64_t line) const {
    return input + (line < lines_before_wrap ? line : line - ring_lines) * line_dilation * width * channels;
  }
};

/// Whether `depthwise_line` has its fastest code for this kernel width and stride.
bool has_unrolled_depthwise(int64_t kernel, int64_t stride);
/// `weights` holds taps by channels, from the first line that is touched.
void depthwise_line(const WindowLine& line, const float* weights, const RegisterEpilogue& finish);
/// The same where `line.output` holds bfloat16. Only where `has_bfloat16_dot()`.
void depthwise_line_to_bfloat16(const WindowLine& line, const float* weights, const RegisterEpilogue& finish);

void max_pool_line(const WindowLine& line);
/// The same where each float is a word of four uint8.
void max_pool_byte_line(const WindowLine& line);
/// `scales` holds a factor for each output pixel.
void sum_pool_line(const WindowLine& line, const float* scales);

/// Writes `scale` times the sum of `rows` rows. It takes any number of columns.
void sum_rows(float* to, const float* from, int64_t rows, int64_t columns, float scale);

}  // namespace actorflow
