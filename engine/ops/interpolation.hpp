#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace actorflow {

/// The weight of a sample at `distance` from the point that is interpolated linearly.
inline double linear_weight(double distance) { return std::max(1 - std::abs(distance), 0.0); }

/// The same for cubic convolution, whose kernel has the given slope at distance 1.
inline double cubic_weight(double distance, double slope) {
  const double x = std::abs(distance);
  if (x <= 1) return ((slope + 2) * x - (slope + 3)) * x * x + 1;
  return x < 2 ? slope * (x - 1) * (x - 2) * (x - 2) : 0;
}

/// The derivative of `cubic_weight` by the distance.
inline double cubic_weight_slope(double distance, double slope) {
  const double x = std::abs(distance);
  const double outward = x <= 1  ? (3 * (slope + 2) * x - 2 * (slope + 3)) * x
                         : x < 2 ? slope * (x - 2) * (3 * x - 4)
                                 : 0;
  return distance < 0 ? -outward : outward;
}

/// One term of an interpolation: where the sample is, in elements, and what it counts for.
struct Tap {
  int64_t offset;
  double weight;
};
using TapList = std::vector<Tap>;

/// The taps of a list of points in an image, worked out once and used on every channel.
class Stencil {
 public:
  void clear() {
    taps_.clear();
    ends_.clear();
  }

  /// Adds a point, whose taps are every way to take one tap from each axis.
  void add_point(std::span<const TapList> axes) {
    add_products(axes, 0, 1);
    ends_.push_back(taps_.size());
  }

  /// Calls `visit(point, taps)` for each point in turn.
  template <class Visit>
  void for_each_point(const Visit& visit) const {
    for (size_t point = 0, begin = 0; point < ends_.size(); begin = ends_[point++])
      visit(point, std::span(taps_).subspan(begin, ends_[point] - begin));
  }

  /// Interpolates every channel of an image. Those of the result lie `points_stride` apart.
  template <class T>
  void interpolate(T* points, int64_t points_stride, const T* image, int64_t pixels, int64_t channels) const {
    int64_t channel = 0;
    for (; channel + 4 <= channels; channel += 4)
      interpolate_together<4>(points + channel * points_stride, points_stride, image + channel * pixels,
                              pixels);
    for (; channel < channels; ++channel)
      interpolate_together<1>(points + channel * points_stride, points_stride, image + channel * pixels,
                              pixels);
  }

 private:
  // Several channels share the cost of walking the taps, and their sums do not wait for each other.
  template <int Channels, class T>
  void interpolate_together(T* points, int64_t points_stride, const T* image, int64_t pixels) const {
    for_each_point([=](size_t point, std::span<const Tap> taps) {
      std::array<double, Channels> sums{};
      for (const Tap& tap : taps) {
#pragma GCC unroll 4
        for (int i = 0; i < Channels; ++i) sums[i] += tap.weight * image[i * pixels + tap.offset];
      }
#pragma GCC unroll 4
      for (int i = 0; i < Channels; ++i) points[i * points_stride + point] = static_cast<T>(sums[i]);
    });
  }

  void add_products(std::span<const TapList> axes, int64_t offset, double weight) {
    for (const Tap& tap : axes.front()) {
      if (axes.size() == 1) {
        taps_.emplace_back(offset + tap.offset, weight * tap.weight);
      } else {
        add_products(axes.subspan(1), offset + tap.offset, weight * tap.weight);
      }
    }
  }

  TapList taps_;
  std::vector<size_t> ends_;
};

}  // namespace actorflow
