// DeformConv, whose taps each land at an offset of their own.
#include <cmath>

#include "engine/ops/convolution.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/required_dims.hpp"

namespace actorflow {
namespace {

void deformed_shapes(Site& site) {
  convolution_shapes(site, 1, 3);
  const Dims weights = site.dims(1);
  const Dim samples =
      product(std::span(weights).subspan(2)) * group_count(site, site.dims(0)[1], "offset_group");
  Dims dims = *site.output().dims;
  dims[1] = samples * (std::ssize(dims) - 2);
  require_dims(site, 2, dims);
  dims[1] = samples;
  require_dims(site, 4, dims);
}

// The elements around a point of an image, with their weights in a linear interpolation.
struct Corner {
  int64_t element;
  double weight;
};

// Extends the corners by one more axis. Those outside the image count as zero, and are dropped.
void split_corners(std::vector<Corner>& corners, double coordinate, int64_t size) {
  if (!(coordinate > -1 && coordinate < static_cast<double>(size)) || size == 0) return corners.clear();
  const auto low = static_cast<int64_t>(std::floor(coordinate));
  const double upper_share = coordinate - static_cast<double>(low);
  for (size_t index = corners.size(); index-- > 0;) {
    const Corner lower{corners[index].element * size + low, corners[index].weight * (1 - upper_share)};
    const Corner upper{lower.element + 1, corners[index].weight * upper_share};
    corners[index] = low >= 0 ? lower : upper;
    if (low >= 0 && low + 1 < size) corners.push_back(upper);
  }
}

// Samples the patches of a DeformConv.
template <class T>
class DeformedPatches {
 public:
  explicit DeformedPatches(const Call& call)
      : call_(call),
        window_(convolution_window(call)),
        positions_(to_shape(window_.output)),
        offset_groups_(call.attributes().integer("offset_group", 1)) {}

  void gather(Matrix<T> patches, const PatchStrip& strip) const {
    const auto [images, channels, image_size] = split_at(call_.input(0).shape(), 1);
    const int64_t taps = count_of(window_.kernel), per_offset = channels / offset_groups_;
    const int64_t first = strip.group * (strip.depth / taps), last = first + strip.depth / taps;
    const T* image = call_.input(0).data<T>() + strip.image * channels * image_size;
    std::vector<Corner> corners;
    // Channels that share their offsets share their corners.
    for (int64_t begin = first, end = 0; begin < last; begin = end) {
      end = std::min(last, (begin / per_offset + 1) * per_offset);
      const int64_t field = strip.image * offset_groups_ + begin / per_offset;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t column = 0; column < strip.columns; ++column) {
          locate(corners, field * taps + tap, strip.position + column);
          for (int64_t channel = begin; channel < end; ++channel)
            patches((channel - first) * taps + tap, column) =
                interpolate(image + channel * image_size, corners);
        }
      }
    }
  }

 private:
  static T interpolate(const T* image, const std::vector<Corner>& corners) {
    double sum = 0;
    for (const Corner corner : corners) sum += corner.weight * image[corner.element];
    return static_cast<T>(sum);
  }

  // `sample` counts over the images, the offset groups and the taps.
  void locate(std::vector<Corner>& corners, int64_t sample, int64_t position) const {
    const int64_t rank = std::ssize(positions_), positions = count_of(positions_);
    const T* offsets = call_.input(2).data<T>() + sample * rank * positions + position;
    corners.assign(1, {0, call_.has_input(4) ? call_.input(4).data<T>()[sample * positions + position] : 1});
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t regular = index_along(positions_, axis, position) * window_.strides[axis] +
                              index_along(window_.kernel, axis, sample) * window_.dilations[axis] -
                              window_.pads_begin[axis];
      split_corners(corners, static_cast<double>(regular) + offsets[axis * positions],
                    call_.input(0).shape()[axis + 2]);
    }
  }

  static int64_t index_along(std::span<const int64_t> shape, int64_t axis, int64_t place) {
    return place / count_of(shape.subspan(axis + 1)) % shape[axis];
  }

  const Call& call_;
  Window window_;
  Shape positions_;
  int64_t offset_groups_;
};

void convolve_deformed(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    const DeformedPatches<T> sampler(call);
    for_each_strip(call, 1, [&](const PatchStrip& strip) {
      const Tensor patches(dtype_of<T>(), {strip.depth, strip.columns});
      sampler.gather({patches.data<T>(), strip.columns}, strip);
      apply_filters<T>(call, 3, strip, {patches.data<T>(), strip.columns});
    });
  });
}

const OperatorFamily family{"Convolutions",
                            {{.name = "DeformConv",
                              .inputs = {3, 5},
                              .types = rules::same_dtypes,
                              .shapes = deformed_shapes,
                              .compute = convolve_deformed,
                              .work = [](const Site& site) { return convolution_work(site, 1); }}}};

}  // namespace
}  // namespace actorflow
