#include "engine/ops/gradient_window.hpp"

#include "engine/check.hpp"
#include "engine/ops/required_dims.hpp"

namespace actorflow {

Window window_over(const Operands& node, const Dims& image) {
  check(image.size() >= 3, "the image needs at least three axes");
  const Facts facts{.dims = image};
  const Site forward(node.node(), {&facts});
  return node.attributes().has("kernel_shape")
             ? pooling_window(forward)
             : sliding_window(forward, to_shape(std::span(image).subspan(2)));
}

void check_result_gradient(const Site& site, size_t port, const Dims& image, Dim channels) {
  Dims dims = window_over(site, image).output;
  dims.insert(dims.begin(), {image[0], channels});
  require_dims(site, port, dims);
}

}  // namespace actorflow
