// GridSample, which reads an image at the points of a grid.
#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/interpolation.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// Few enough that their taps stay in cache from one channel to the next.
constexpr int64_t points_per_stencil = 256;
constexpr double cubic_slope = -0.75;

enum class Mode : uint8_t { linear, nearest, cubic };
enum class Padding : uint8_t { zeros, border, reflection };

class Sampler {
 public:
  explicit Sampler(const Call& call)
      : mode_(static_cast<Mode>(call.attributes().choice("mode", {"linear", "nearest", "cubic", "bilinear",
                                                                  "nearest", "bicubic"}) %
                                3)),
        padding_(static_cast<Padding>(
            call.attributes().choice("padding_mode", {"zeros", "border", "reflection"}))),
        align_corners_(call.attributes().flag("align_corners")),
        sizes_(call.input(0).shape().begin() + 2, call.input(0).shape().end()),
        strides_(row_major_strides(sizes_)) {}

  Mode mode() const { return mode_; }

  // The stencil of the grid's points [first, first + count), whose coordinates list the last axis first.
  // With `sloped`, it gives the result's derivative by the coordinate on that axis.
  void trace(Stencil& stencil, const Tensor& grid, int64_t first, int64_t count,
             std::optional<size_t> sloped = {}) const {
    std::vector<TapList> axes(sizes_.size());
    stencil.clear();
    dispatch<dtypes::floats>(grid.dtype(), [&]<class T>() {
      const T* coordinate = grid.data<T>() + first * sizes_.size();
      for (int64_t point = 0; point < count; ++point) {
        for (size_t axis = axes.size(); axis-- > 0;)
          find_taps(axes[axis], axis, position(*coordinate++, sizes_[axis]), axis == sloped);
        stencil.add_point(axes);
      }
    });
  }

 private:
  // NaN and huge coordinates land far outside, where they still convert to an integer.
  template <class T>
  double position(T coordinate, int64_t size) const {
    constexpr double far = 1e15;
    const auto length = static_cast<T>(size);
    const double place =
        align_corners_ ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
    return place > -far ? std::min(place, far) : -far;
  }

  int64_t reflected(int64_t place, int64_t size) const {
    const int64_t period = std::max<int64_t>(align_corners_ ? 2 * size - 2 : 2 * size, 1);
    const int64_t phase = (place % period + period) % period;
    return phase < size ? phase : period - phase - (align_corners_ ? 0 : 1);
  }

  void find_taps(TapList& taps, size_t axis, double position, bool takes_slope) const {
    const int64_t size = sizes_[axis];
    const auto add = [&](int64_t place, double weight) {
      if (place < 0 || place >= size) {
        if (padding_ == Padding::zeros) return;
        place =
            padding_ == Padding::border ? std::clamp<int64_t>(place, 0, size - 1) : reflected(place, size);
      }
      taps.emplace_back(place * strides_[axis], weight);
    };
    taps.clear();
    if (mode_ == Mode::nearest) return add(std::llrint(position), takes_slope ? 0 : 1);
    const int64_t below = static_cast<int64_t>(std::floor(position)), reach = mode_ == Mode::cubic ? 2 : 1;
    for (int64_t place = below - reach + 1; place <= below + reach; ++place) {
      const double distance = static_cast<double>(place) - position;
      add(place, takes_slope ? slope(distance, size) : weight(distance));
    }
  }

  double weight(double distance) const {
    return mode_ == Mode::cubic ? cubic_weight(distance, cubic_slope) : linear_weight(distance);
  }

  double slope(double distance, int64_t size) const {
    const double places_per_unit = static_cast<double>(align_corners_ ? size - 1 : size) / 2;
    return places_per_unit * (mode_ == Mode::cubic ? -cubic_weight_slope(distance, cubic_slope)
                              : distance > 0       ? 1
                                                   : -1);
  }

  Mode mode_;
  Padding padding_;
  bool align_corners_;
  Shape sizes_;
  Strides strides_;
};

// Copying, unlike a product with 1, is exact for every dtype.
void copy_nearest(const Stencil& stencil, std::byte* points, const std::byte* image, int64_t element_size) {
  constexpr std::array<std::byte, 8> zero{};
  stencil.for_each_point([&](size_t point, std::span<const Tap> taps) {
    const std::byte* from = taps.empty() ? zero.data() : image + taps[0].offset * element_size;
    copy_bytes(points + point * element_size, from, element_size);
  });
}

void sample(const Sampler& sampler, const Tensor& output, const Tensor& input, const Tensor& grid) {
  const auto [batch, channels, points] = split_at(output.shape(), 1);
  const int64_t pixels = split_at(input.shape(), 1).inner, element_size = size_of(input.dtype());
  const int64_t chunks = divide_up(points, points_per_stencil);
  const auto sample_chunk = [&](Stencil& stencil, int64_t image, int64_t first) {
    sampler.trace(stencil, grid, image * points + first, std::min(points_per_stencil, points - first));
    const int64_t to = image * channels * points + first, from = image * channels * pixels;
    if (sampler.mode() != Mode::nearest) {
      return dispatch<dtypes::floats>(input.dtype(), [&]<class T>() {
        stencil.interpolate(output.data<T>() + to, points, input.data<T>() + from, pixels, channels);
      });
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      copy_nearest(stencil, output.bytes() + (to + channel * points) * element_size,
                   input.bytes() + (from + channel * pixels) * element_size, element_size);
    }
  };
  parallel_for(batch * chunks, std::min(points, points_per_stencil) * (30 + 3.0 * channels),
               [&](int64_t begin, int64_t end) {
                 Stencil stencil;
                 for (int64_t item = begin; item < end; ++item)
                   sample_chunk(stencil, item / chunks, item % chunks * points_per_stencil);
               });
}

void grid_sample(const Call& call) {
  const Tensor &input = call.input(0), &output = call.output();
  check(input.count() > 0, "an empty image cannot be sampled");
  const Sampler sampler(call);
  if (sampler.mode() == Mode::nearest || dtypes::floats.contains(input.dtype()))
    return sample(sampler, output, input, call.input(1));
  const Tensor wide(DType::float64, output.shape());
  sample(sampler, wide, cast(input, DType::float64), call.input(1));
  cast_into(output, wide);
}

Dims sampled_dims(const Site& site) {
  const Dims image = site.dims(0), grid = site.dims(1);
  check(image.size() >= 3 && grid.size() == image.size(),
        "the image and the grid need one rank, of at least 3");
  check(may_equal(grid.back(), std::ssize(image) - 2), "the grid needs {} coordinates a point",
        image.size() - 2);
  Dims dims{unify(image[0], grid[0]), image[1]};
  dims.insert(dims.end(), grid.begin() + 1, grid.end() - 1);
  return dims;
}

// GridSampleGradient takes the image, the grid and the result's gradient, and gives the gradients of the
// first two.
void unsample_shapes(Site& site) {
  site.set_dims(0, site.dims(0));
  site.set_dims(1, site.dims(1));
  check(may_equal(site.dims(2), sampled_dims(site)), "the gradient must have the shape {}",
        sampled_dims(site));
}

// Points may share pixels, so one thread takes all of an image.
template <class T>
void unsample_image(const Call& call, const Sampler& sampler, int64_t image) {
  const auto [batch, channels, points] = split_at(call.input(2).shape(), 1);
  const int64_t pixels = split_at(call.input(0).shape(), 1).inner, axes = call.input(1).shape().back();
  const T* gradient = call.input(2).data<T>() + image * channels * points;
  Stencil stencil;
  const auto for_each_tap = [&](std::optional<size_t> sloped, const auto& add) {
    sampler.trace(stencil, call.input(1), image * points, points, sloped);
    for (int64_t channel = 0; channel < channels; ++channel) {
      stencil.for_each_point([&](size_t point, std::span<const Tap> taps) {
        for (const Tap& tap : taps)
          add(point, (image * channels + channel) * pixels + tap.offset,
              tap.weight * gradient[channel * points + point]);
      });
    }
  };
  for_each_tap({}, [to = call.output(0).data<T>()](size_t, int64_t pixel, T share) { to[pixel] += share; });
  for (int64_t axis = 0; axis < axes; ++axis) {
    T* to = call.output(1).data<T>() + (image * points + 1) * axes - 1 - axis;
    for_each_tap(axis, [=, from = call.input(0).data<T>()](size_t point, int64_t pixel, T share) {
      to[point * axes] += share * from[pixel];
    });
  }
}

void unsample(const Call& call) {
  for (size_t port : {0, 1}) call.output(port).fill_with_zeros();
  if (call.input(0).count() == 0) return;
  const Sampler sampler(call);
  const int64_t batch = call.input(0).shape()[0];
  parallel_for(batch, 30.0 * call.input(2).count() / batch, [&](int64_t begin, int64_t end) {
    dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
      for (int64_t image = begin; image < end; ++image) unsample_image<T>(call, sampler, image);
    });
  });
}

void grid_sample_gradient(Backward& b) {
  const Symbol image = b.input(0), grid = b.input(1);
  const auto gradients = b.op_with_outputs(
      2, "GridSampleGradient", {image, b.cast(grid, image.dtype()), b.gradient()}, b.attributes());
  b.give(0, gradients[0]);
  b.give(1, b.cast(gradients[1], grid.dtype()));
}

const OperatorFamily gradients{"Gradients",
                               {
                                   {.name = "GridSampleGradient",
                                    .inputs = {3},
                                    .outputs = {2},
                                    .in_onnx = false,
                                    .types = rules::same_dtypes,
                                    .shapes = unsample_shapes,
                                    .compute = unsample},
                               }};

const OperatorFamily family{"Resampling",
                            {
                                {.name = "GridSample",
                                 .inputs = {2},
                                 .dtypes = dtypes::numbers | dtypes::booleans,
                                 .shapes = [](Site& site) { site.set_dims(0, sampled_dims(site)); },
                                 .compute = grid_sample,
                                 .gradient = grid_sample_gradient},
                            }};

}  // namespace
}  // namespace actorflow
