#include "engine/tune/patches.hpp"

#include <algorithm>
#include <numeric>

#include "engine/ops/site.hpp"
#include "engine/ops/window.hpp"

namespace actorflow {
namespace {

// So that sums of their squares stay finite.
constexpr float max_magnitude = 1e15F;

// All of them if they are few.
Integers chosen_places(int64_t places, int64_t count, RandomStream random) {
  Integers chosen(std::min(places, count));
  std::iota(chosen.begin(), chosen.end(), 0);
  if (places <= count) return chosen;
  for (int64_t& place : chosen) place = static_cast<int64_t>(random.bits(place) % places);
  return chosen;
}

// `place` counts through the outputs' positions, image after image.
std::vector<float> window_at(const Tensor& images, const Window& window, int64_t place) {
  const Shape& shape = images.shape();
  const Strides strides = row_major_strides(shape);
  const size_t axes = window.kernel.size();
  Shape corner(axes), tap(axes);
  for (size_t axis = axes; axis-- > 0; place /= window.output[axis].size())
    corner[axis] = place % window.output[axis].size() * window.strides[axis] - window.pads_begin[axis];
  const int64_t taps = count_of(window.kernel);
  const float* image = images.data<float>() + place * strides[0];
  std::vector<float> patch(shape[1] * taps);
  for (int64_t index = 0; index < taps; ++index, actorflow::advance(tap, window.kernel)) {
    int64_t offset = 0;
    bool is_inside = true;
    for (size_t axis = 0; axis < axes; ++axis) {
      const int64_t at = corner[axis] + tap[axis] * window.dilations[axis];
      is_inside &= at >= 0 && at < shape[axis + 2];
      offset += at * strides[axis + 2];
    }
    for (int64_t channel = 0; is_inside && channel < shape[1]; ++channel)
      patch[channel * taps + index] = image[channel * strides[1] + offset];
  }
  return patch;
}

}  // namespace

void Patches::keep(std::span<const float> patch) {
  if (width_ == 0) width_ = std::ssize(patch);
  // Nodes that share their weights may differ in their groups.
  if (std::ssize(patch) == width_ &&
      std::ranges::all_of(patch, [](float value) { return std::abs(value) < max_magnitude; }))
    values_.insert(values_.end(), patch.begin(), patch.end());
}

void Patches::add(const Node& node, const Shape& weights, const Tensor& input, int64_t count,
                  RandomStream random) {
  if (node.op == "Conv") {
    const Facts images{.dims = to_dims(input.shape())}, filters{.dims = to_dims(weights)};
    const Window window = convolution_window(Site(node, {&images, &filters}));
    for (int64_t place : chosen_places(input.shape()[0] * product(window.output).size(), count, random))
      keep(window_at(input, window, place));
  } else if (!node.attributes.flag("transA")) {
    const int64_t depth = input.shape().back();
    for (int64_t row : chosen_places(input.count() / depth, count, random))
      keep(input.values<float>().subspan(row * depth, depth));
  }
}

}  // namespace actorflow
