#include "engine/tune/weights.hpp"

#include <algorithm>
#include <cmath>

#include "engine/tune/error_feedback.hpp"

namespace actorflow {
namespace {

constexpr int block_zero_point = 128;
// For weights that are all zero. Runtimes divide a bias by the scale, so it must not be too small.
constexpr float scale_of_zeros = 1;

int64_t depth_of(const Tensor& weights, size_t axis) { return weights.count() / weights.shape()[axis]; }

// By the place along the depth, and then by the output channel.
template <class T>
Matrix<T> matrix_of(const Tensor& weights, size_t axis) {
  T* data = weights.data<std::remove_const_t<T>>();
  return axis == 0 ? Matrix<T>{data, 1, depth_of(weights, axis)} : Matrix<T>{data, weights.shape()[axis]};
}

// As [channels, blocks].
Tensor scales_of(const Tensor& weights, size_t axis, int64_t block_size) {
  const int64_t channels = weights.shape()[axis], depth = depth_of(weights, axis);
  Tensor scales = Tensor::zeros(DType::float32, {channels, divide_up(depth, block_size)});
  const auto values = matrix_of<const float>(weights, axis);
  const auto peaks = matrix_of<float>(scales, 0);
  for (int64_t place = 0; place < depth; ++place) {
    const int64_t block = place / block_size;
    for (int64_t channel = 0; channel < channels; ++channel)
      peaks(block, channel) = std::max(peaks(block, channel), std::abs(values(place, channel)));
  }
  for (float& scale : scales.values<float>())
    scale = std::isnormal(scale / largest_level) ? scale / largest_level : scale_of_zeros;
  return scales;
}

QuantizedWeights quantize(const Tensor& weights, size_t axis, const Patches& patches, int64_t block_size) {
  const Tensor integers(DType::int8, weights.shape()), scales = scales_of(weights, axis, block_size);
  const int64_t depth = depth_of(weights, axis), groups = patches.count() > 0 ? patches.width() / depth : 1;
  const int64_t channels = weights.shape()[axis] / groups;
  for (int64_t group = 0; group < groups; ++group) {
    round_with_feedback({.rows = patches.count(),
                         .depth = depth,
                         .channels = channels,
                         .inputs = {patches.data() + group * depth, patches.width()},
                         .weights = matrix_of<const float>(weights, axis).from(0, group * channels),
                         .scales = matrix_of<const float>(scales, 0).from(0, group * channels),
                         .block_size = block_size,
                         .levels = matrix_of<int8_t>(integers, axis).from(0, group * channels)});
  }
  return {integers, scales.reshaped({scales.count()})};
}

}  // namespace

QuantizedWeights quantize_channels(const Tensor& weights, size_t axis, const Patches& patches) {
  return quantize(weights, axis, patches, depth_of(weights, axis));
}

QuantizedWeights quantize_blocks(const Tensor& weights, size_t axis, const Patches& patches,
                                 int64_t block_size) {
  const auto [integers, scales] = quantize(weights, axis, patches, block_size);
  const int64_t channels = weights.shape()[axis], depth = depth_of(weights, axis);
  const Tensor bytes(DType::uint8, {channels, divide_up(depth, block_size), block_size});
  std::ranges::fill(bytes.values<uint8_t>(), block_zero_point);
  const auto from = matrix_of<const int8_t>(integers, axis);
  const auto to = matrix_of<uint8_t>(bytes, 0);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t place = 0; place < depth; ++place)
      to(place, channel) = static_cast<uint8_t>(from(place, channel) + block_zero_point);
  }
  return {bytes, scales};
}

}  // namespace actorflow
