#include "engine/ops/averaging.hpp"

#include <utility>

namespace actorflow {

std::vector<double> averaging_weights(const Operands& node, const Window& window, const Shape& image) {
  const bool counts_pads = node.attributes().flag("count_include_pad");
  std::vector<double> weights{1};
  for (size_t axis = window.kernel.size(); axis-- > 0;) {
    const int64_t low = counts_pads ? -window.pads_begin[axis] : 0, dilation = window.dilations[axis];
    const int64_t high = image[axis + 2] + (counts_pads ? window.pads_end[axis] : 0);
    const std::vector<double> inner = std::exchange(weights, {});
    for (int64_t index = 0; index < window.output[axis].size(); ++index) {
      const int64_t start = index * window.strides[axis] - window.pads_begin[axis];
      const int64_t count = std::min(window.kernel[axis], divide_up(high - start, dilation)) -
                            std::max<int64_t>(0, divide_up(low - start, dilation));
      for (double weight : inner) weights.push_back(weight / std::max<int64_t>(count, 1));
    }
  }
  return weights;
}

}  // namespace actorflow
