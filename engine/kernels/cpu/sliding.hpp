#pragma once

#include <algorithm>

#include "engine/kernels/vector/windows.hpp"
#include "engine/ops/window.hpp"

namespace actorflow {

/// A window over two axes of channels-last images, cut into lines of the result.
class Sliding {
 public:
  Sliding(Window window, const Shape& input)
      : window(std::move(window)),
        batch_(input[0]),
        channels_(input[1]),
        height_(input[2]),
        width_(input[3]) {}

  int64_t out_height() const { return window.output[0].size(); }
  int64_t out_width() const { return window.output[1].size(); }
  /// Over all images.
  int64_t lines() const { return batch_ * out_height(); }
  double line_ns() const {
    return 0.03 * static_cast<double>(out_width() * channels_ * window.kernel[0] * window.kernel[1]);
  }

  /// The input line at which the windows of an output line start. It is negative in the padding.
  int64_t top(int64_t line) const { return line % out_height() * window.strides[0] - window.pads_begin[0]; }

  /// How many of their lines lie in that padding.
  int64_t lines_above(int64_t line) const {
    return std::min(divide_up(std::max<int64_t>(0, -top(line)), window.dilations[0]), window.kernel[0]);
  }

  int64_t line_elements() const { return width_ * channels_; }
  int64_t out_line_elements() const { return out_width() * channels_; }

  /// The first input line that they do touch, counted over all images.
  int64_t first_input_line(int64_t line) const { return line / out_height() * height_ + first_inside(line); }

  /// One line of the result, between two whole tensors.
  WindowLine line(int64_t index, const float* input, float* output) const {
    WindowLine result = line(index, output + index * out_line_elements());
    result.input = input + first_input_line(index) * line_elements();
    return result;
  }

  /// The same, to be written at `output`, and with no input yet.
  WindowLine line(int64_t line, float* output) const {
    const int64_t above = lines_above(line), spacing = window.dilations[0], first = first_inside(line);
    return {.input = nullptr,
            .lines = std::min(divide_up(height_ - first, spacing), window.kernel[0] - above),
            .width = width_,
            .channels = channels_,
            .kernel = window.kernel[1],
            .stride = window.strides[1],
            .pad = window.pads_begin[1],
            .output = output,
            .out_width = out_width(),
            .dilation = window.dilations[1],
            .line_dilation = spacing};
  }

  Window window;

 private:
  int64_t first_inside(int64_t line) const {
    return std::clamp<int64_t>(top(line) + lines_above(line) * window.dilations[0], 0, height_);
  }

  int64_t batch_, channels_, height_, width_;
};

}  // namespace actorflow
