#pragma once

#include "engine/kernels/cpu/sliding.hpp"
#include "engine/kernels/widened.hpp"
#include "engine/threads/loop_meter.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {

/// The few lines of an image that an undilated window covers, as float32. They are made as the window comes
/// to them, so an image that is stored narrower, or not at all, stays in the cache.
class LineRing {
 public:
  LineRing(const Sliding& sliding, bool is_needed)
      : sliding_(sliding),
        size_(sliding.window.kernel[0]),
        memory_(is_needed ? size_ * sliding.line_elements() : 0) {}

  /// Points `line`, which is line `index` of the result, at the ring. `index` must not go back. `make(to,
  /// number)` writes an input line, and those are numbered over all images.
  template <class Make>
  void supply(WindowLine& line, int64_t index, const Make& make) {
    const int64_t top = sliding_.first_input_line(index);
    for (made_ = std::max(made_, top); made_ < top + line.lines; ++made_) make(slot(made_), made_);
    line.input = slot(top);
    line.lines_before_wrap = size_ - top % size_;
    line.ring_lines = size_;
  }

  /// The same for an image in any storage. One in float32 is read in place.
  void supply(WindowLine& line, int64_t index, const Tensor& image) {
    const int64_t length = sliding_.line_elements();
    const StoredTile lines(image, length);
    if (lines.is_float32()) {
      line.input = lines.at(sliding_.first_input_line(index), 0).floats();
      return;
    }
    supply(line, index,
           [&](float* to, int64_t number) { convert_tile({to, 0}, lines.at(number, 0), 1, length); });
  }

  /// Where a line is, or would be. It has room for floats, and `make` may write something narrower.
  float* slot(int64_t number) const { return memory_.data() + number % size_ * sliding_.line_elements(); }

 private:
  const Sliding& sliding_;
  int64_t size_, made_ = 0;
  Scratch memory_;
};

/// Cuts the lines of the result into bands for `body(begin, end)`. Each band makes again the input lines that
/// it shares with its neighbour, so a thread gets several only where one would keep urgent work waiting long.
template <class Body>
void for_each_band(int64_t lines, double line_ns, const Body& body) {
  constexpr double long_band_ns = 4e6;
  const auto meter = meter_if_alone();
  const int64_t threads = parallel_width(),
                each = 1 + static_cast<int64_t>(line_ns * static_cast<double>(lines) /
                                                static_cast<double>(threads) / long_band_ns),
                bands = std::min(threads * each, lines);
  parallel_for(bands, line_ns * static_cast<double>(lines) / static_cast<double>(bands),
               [&](int64_t begin, int64_t end) { body(begin * lines / bands, end * lines / bands); });
}

/// Calls `compute(index, line, to)` on the pool for each line of output 0. `line` locates input 0, as
/// float32.
template <class Compute>
void for_each_line(const Sliding& sliding, const Call& call, double line_ns, const Compute& compute) {
  const int64_t length = sliding.out_line_elements();
  const StoredTile result(call.output(), length);
  const bool is_narrow = call.input(0).dtype() != DType::float32;
  const auto run = [&](int64_t begin, int64_t end) {
    LineRing ring(sliding, is_narrow);
    for (int64_t index = begin; index < end; ++index) {
      WindowLine line = sliding.line(index, nullptr);
      ring.supply(line, index, call.input(0));
      compute(index, line, result.at(index, 0));
    }
  };
  if (!is_narrow) return parallel_for(sliding.lines(), line_ns, run);
  for_each_band(sliding.lines(), line_ns, run);
}

}  // namespace actorflow
