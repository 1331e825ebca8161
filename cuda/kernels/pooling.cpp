// MaxPool and AveragePool over two axes, channels last.
#include <numeric>

#include "cuda/offers.hpp"
#include "device_sources.hpp"
#include "engine/check.hpp"
#include "engine/ops/window.hpp"

namespace actorflow::cuda {
namespace {

constexpr int64_t threads = 256;

Launch bind_pooling(const Ports& ports, const Site& site) {
  const Window window = pooling_window(site);
  const Shape input = site.input(0).nominal_shape(), output = site.output().nominal_shape();
  const DType dtype = ports.inputs[0].dtype;
  const int64_t width = std::gcd(input[1], 16 / size_of(dtype)), count = count_of(output) / width;
  if (count_of(input) == 0 || std::max(count_of(input) / width, count) > INT32_MAX) return {};
  const DeviceKernel kernel(
      fmt::format("using Element = {};\nconstexpr int width = {}, taps[] = {{{}}}, strides[] = {{{}}}, "
                  "dilations[] = {{{}}};\n"
                  "constexpr bool takes_max = {}, counts_padding = {};\n{}",
                  type_name(dtype), width, fmt::join(window.kernel, ", "), fmt::join(window.strides, ", "),
                  fmt::join(window.dilations, ", "), site.node().op == "MaxPool",
                  site.attributes().flag("count_include_pad"), sources::pooling));
  return [=](const Call& call) {
    kernel.launch(Queue::of(call), divide_up(count, threads), threads,
                  std::array{word_of(call.input(0).bytes()), word_of(call.output().bytes()), count,
                             input[1] / width, input[2], input[3], output[2], output[3], window.pads_begin[0],
                             window.pads_begin[1], window.pads_end[0], window.pads_end[1]});
  };
}

void offer_pooling(Query& query) {
  const Site& site = query.site;
  if (!require_reals(query) || !query.require(site.rank(0) == 4, "it is not over two axes") ||
      !query.require(!site.has_output(1), "it gives the places of its maxima too")) {
    return;
  }
  Ports ports(query);
  ports.outputs[0].dtype = ports.inputs[0].dtype;
  ports.set_layout(site, 4, Layout::nhwc());
  offer(query, ports, bind_pooling);
}

const KernelRegistration registration{gpu_kernel("cuda.pool", {"MaxPool", "AveragePool"}, offer_pooling)};

}  // namespace
}  // namespace actorflow::cuda
