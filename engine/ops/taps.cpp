#include "engine/ops/taps.hpp"

#include <algorithm>

#include "engine/ops/gemm.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {

Taps::Taps(Window window, const Shape& image, const Shape& positions)
    : window_(std::move(window)),
      image_(image.begin() + 2, image.end()),
      positions_(positions.begin() + 2, positions.end()) {
  while (has_idle_last_axis()) merge_last_axes();
}

bool Taps::has_idle_last_axis() const {
  const size_t rank = image_.size();
  return rank > 1 && window_.kernel.back() == 1 && window_.pads_begin.back() == 0 && step() == 1 &&
         window_.strides[rank - 2] == 1 && image_.back() == positions_.back() && image_.back() > 0;
}

void Taps::merge_last_axes() {
  const int64_t width = image_.back();
  for (Shape* sizes : {&window_.kernel, &window_.strides}) sizes->pop_back();
  for (Shape* sizes : {&image_, &positions_, &window_.dilations, &window_.pads_begin}) {
    sizes->pop_back();
    sizes->back() *= width;
  }
}

bool Taps::is_pointwise() const {
  return count() == 1 && image_ == positions_ && std::ranges::max(window_.strides) == 1 &&
         std::ranges::max(window_.pads_begin) == 0;
}

std::vector<TapRun> Taps::runs(int64_t first, int64_t count) const {
  std::vector<TapRun> runs;
  Shape start(positions_.size());
  for (int64_t position = 0; position < count;) {
    int64_t rest = first + position;
    const int64_t length = std::min(count - position, positions_.back() - rest % positions_.back());
    for (size_t axis = start.size(); axis-- > 0; rest /= positions_[axis])
      start[axis] = rest % positions_[axis] * window_.strides[axis] - window_.pads_begin[axis];
    add_runs(runs, start, position, length);
    position += length;
  }
  return runs;
}

void Taps::for_each_strip(int64_t planes,
                          const std::function<void(const PlaneStrip&, int64_t, int64_t)>& body) const {
  constexpr int64_t cached_positions = 2048;
  const Strips strips(position_count(), cached_positions);
  const double plane_ns = 0.5 * strips.width() * count();
  parallel_for(strips.count(), plane_ns * planes, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) {
      PlaneStrip strip{strips.first(index), strips.length(index), step()};
      strip.runs = runs(strip.first, strip.length);
      parallel_for(planes, plane_ns, [&](int64_t begin, int64_t end) { body(strip, begin, end); });
    }
  });
}

// The `length` positions lie in one row, and the first one's window has its corner at `start`.
void Taps::add_runs(std::vector<TapRun>& runs, const Shape& start, int64_t position, int64_t length) const {
  const size_t last = start.size() - 1;
  const int64_t width = image_[last];
  Shape outer(last);
  int64_t tap = 0;
  do {
    int64_t row = 0;
    for (size_t axis = 0; axis < last && row >= 0; ++axis) {
      const int64_t index = start[axis] + outer[axis] * window_.dilations[axis];
      row = index >= 0 && index < image_[axis] ? row * image_[axis] + index : -1;
    }
    for (int64_t inner = 0; inner < window_.kernel[last] && row >= 0; ++inner) {
      const int64_t column = start[last] + inner * window_.dilations[last];
      const int64_t begin = column < 0 ? divide_up(-column, step()) : 0;
      const int64_t end = std::min(length, divide_up(width - column, step()));
      if (begin < end)
        runs.push_back({tap + inner, position + begin, row * width + column + begin * step(), end - begin});
    }
    tap += window_.kernel[last];
  } while (actorflow::advance(outer, std::span(window_.kernel).first(last)));
}

}  // namespace actorflow
