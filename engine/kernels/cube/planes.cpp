// Pooling and Concat in NC1HWC0, where each block of channels is a plane: a channels-last image of its own.
#include <algorithm>

#include "engine/kernels/cpu/pooling.hpp"
#include "engine/kernels/cube/blocks.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow::cube {
namespace {

Shape planes_of(const Site& site) {
  const Shape shape = site.input(0).nominal_shape();
  return {shape[0] * divide_up(shape[1], block), block, shape[2], shape[3]};
}

// A window that holds only pads turns even zeros into something else.
Launch bind_windowed(const Site& site) {
  return [pool = pool_windows(site, planes_of(site))](const Call& call) {
    pool(call);
    clear_padding(call.output());
  };
}

void offer_windowed(Query& query) {
  if (!require_window_pooling(query)) return;
  Candidate candidate = query.in_float32(window_pooling_ns(query.site), binds_with(bind_windowed));
  candidate.inputs[0].layout = candidate.outputs[0].layout = Layout::nc1hwc0();
  query.offer(std::move(candidate));
}

void offer_global(Query& query) {
  const Site& site = query.site;
  if (!query.require(site.rank(0) == 4, "NC1HWC0 has two spatial axes") || !require_global_pooling(query))
    return;
  Candidate candidate =
      query.in_float32(traffic_ns(port_bytes(site)),
                       binds_with([](const Site& real) { return average_images(planes_of(real)); }));
  candidate.inputs[0].layout = Layout::nc1hwc0();
  candidate.outputs[0].layout = site.output().has_rank(2) ? Layout({0, 1}, {{1, block}}) : Layout::nc1hwc0();
  query.offer(std::move(candidate));
}

void concatenate(const Call& call) {
  std::byte* to = call.output().bytes();
  const int64_t batch = call.output().shape()[0];
  for (int64_t image = 0; image < batch; ++image) {
    for (const Tensor* input : call.inputs()) {
      const int64_t bytes = input->byte_size() / batch;
      to = std::copy_n(input->bytes() + image * bytes, bytes, to);
    }
  }
}

void offer_concat(Query& query) {
  const Site& site = query.site;
  const auto fills_blocks = [](const Facts* input) {
    return input->has_rank(4) && (*input->dims)[1].is_fixed() && (*input->dims)[1].size() % block == 0;
  };
  if (!query.require_float32() ||
      !query.require(site.output().has_rank(4) && site.axis() == 1,
                     "it does not join the channels of images") ||
      !query.require(std::ranges::all_of(site.inputs().first(site.input_count() - 1), fills_blocks),
                     "an input before the last ends inside a block")) {
    return;
  }
  Candidate candidate = query.declared(just_above_portable_ns(site), launches(concatenate));
  for (Form& input : candidate.inputs) input.layout = Layout::nc1hwc0();
  candidate.outputs[0].layout = Layout::nc1hwc0();
  query.offer_in_either_precision(std::move(candidate));
}

const KernelRegistration registration{
    {.name = "cube.pool", .ops = {"MaxPool", "AveragePool"}, .target = Target::cube, .offer = offer_windowed},
    {.name = "cube.global_pool",
     .ops = {"GlobalAveragePool", "ReduceMean"},
     .target = Target::cube,
     .offer = offer_global},
    {.name = "cube.concat", .ops = {"Concat"}, .target = Target::cube, .offer = offer_concat},
};

}  // namespace
}  // namespace actorflow::cube
