// The gradients of pools on channels-last images. Windows overlap, so one thread has all of an image.
#include <utility>

#include "engine/kernels/cpu/sliding.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/kernels/vector/channels.hpp"
#include "engine/ops/averaging.hpp"
#include "engine/ops/gradient_window.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// With no `scales`, it is a maximum's.
void spread_image(const Call& call, const Sliding& sliding, int64_t image, const Reals& scales) {
  const int64_t size = split_at(call.output().shape(), 0).inner;
  float* gradients = call.output().data<float>();
  const float* images = scales.empty() ? call.input(1).data<float>() : gradients;
  // Lines are cleared just before they are added to, while they stay in cache.
  float* cleared = gradients + image * size;
  for (int64_t y = 0; y < sliding.out_height(); ++y) {
    const WindowLine line =
        sliding.line(image * sliding.out_height() + y, images, call.input(0).data<float>());
    float *to = gradients + (line.input - images),
          *end = std::max(cleared, to + line.lines * line.width * line.channels);
    std::fill(std::exchange(cleared, end), end, 0.F);
    if (scales.empty()) {
      spread_to_maxima(to, line);
    } else {
      spread_evenly(to, line, scales.data() + y * line.out_width);
    }
  }
  std::fill(cleared, gradients + (image + 1) * size, 0.F);
}

Launch bind(const Site& site) {
  const Shape image = site.output().nominal_shape();
  const Sliding sliding(window_over(site, *site.output().dims), image);
  const bool takes_max = site.node().op == "MaxPoolGradient";
  return [sliding,
          scales = takes_max ? Reals() : averaging_weights(site, sliding.window, image)](const Call& call) {
    parallel_for(call.output().shape()[0], 3 * sliding.line_ns() * static_cast<double>(sliding.out_height()),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t index = begin; index < end; ++index)
                     spread_image(call, sliding, index, scales);
                 });
  };
}

void offer_gradient(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() || !query.require(site.output().has_rank(4), "it is not over two axes") ||
      !query.require(window_over(site, *site.output().dims).dilations == Shape{1, 1}, "it is dilated"))
    return;
  Candidate candidate = query.in_float32(2 * traffic_ns(port_bytes(site)), binds_with(bind));
  candidate.inputs[0].layout = candidate.outputs[0].layout = Layout::nhwc();
  if (site.node().op == "MaxPoolGradient") candidate.inputs[1].layout = Layout::nhwc();
  query.offer(std::move(candidate));
}

const KernelRegistration registration{{.name = "pool.gradient",
                                       .ops = {"MaxPoolGradient", "AveragePoolGradient"},
                                       .target = Target::cpu,
                                       .offer = offer_gradient}};

}  // namespace
}  // namespace actorflow
