#include "engine/kernels/cpu/conv_depthwise.hpp"

#include "engine/kernels/cpu/line_ring.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/ops/long_sums.hpp"

namespace actorflow {
namespace {

void convolve(const Sliding& sliding, const Epilogue& epilogue, const Call& call) {
  const int64_t channels = call.input(0).shape()[1], out_width = sliding.out_width();
  const RegisterEpilogue finish = epilogue.finish(call, channels);
  const double line_ns =
      sliding.line_ns() + epilogue.element_ns() * static_cast<double>(out_width * channels);
  for_each_line(sliding, call, line_ns, [&](int64_t index, const WindowLine& line, const StoredTile& to) {
    convolve_depthwise_line(sliding, index, line, to, call.input(1).data<float>(), finish, epilogue);
  });
}

Bind prepare(const Site& nominal) {
  return [epilogue = std::make_shared<const Epilogue>(nominal)](const Site& site) -> Launch {
    const ImageConvolution conv(site);
    if (!epilogue->fits(site, conv.out_pixels() * conv.filters)) return {};
    return [epilogue, sliding = Sliding(conv.window, {conv.batch, conv.channels, conv.height, conv.width})](
               const Call& call) { convolve(sliding, *epilogue, call); };
  };
}

void offer_depthwise(Query& query) {
  if (!require_image_convolution(query)) return;
  const Site& site = query.site;
  const ImageConvolution conv(site);
  if (!require_depthwise(query, conv) ||
      !query.require(conv.channels >= vector_lanes(), "it has less than a vector of channels")) {
    return;
  }
  const double element_ns =
      arithmetic_ns(2.0 * static_cast<double>(conv.taps()),
                    is_unrolled(conv.window) ? efficiency::depthwise_unrolled : efficiency::depthwise) +
      Epilogue(site).element_ns();
  Candidate candidate = query.in_float32(
      element_ns * site.output().nominal_count() + traffic_ns(port_bytes(site)) / 2, prepare);
  set_layouts(candidate, site, Layout::nhwc(site.rank(0)),
              site.rank(0) == 4 ? Layout({2, 3, 1, 0}) : Layout({2, 1, 0}));
  offer_in_each_storage(query, candidate,
                        conv.window.dilations[0] == 1 ? std::vector<size_t>{0} : std::vector<size_t>{});
}

const KernelRegistration registration{
    {.name = "conv.depthwise", .ops = {"Conv"}, .target = Target::cpu, .offer = offer_depthwise}};

}  // namespace

bool require_depthwise(Query& query, const ImageConvolution& conv) {
  return query.require(conv.groups == conv.channels && conv.groups == conv.filters, "it is not depthwise") &&
         query.require(conv.taps() <= max_plain_terms, "its sums are too long");
}

bool is_unrolled(const Window& window) {
  return window.dilations == Shape{1, 1} && has_unrolled_depthwise(window.kernel[1], window.strides[1]);
}

void convolve_depthwise_line(const Sliding& sliding, int64_t index, WindowLine line, const StoredTile& to,
                             const float* weights, const RegisterEpilogue& finish, const Epilogue& epilogue) {
  weights += sliding.lines_above(index) * line.kernel * line.channels;
  const RegisterEpilogue own = finish.at(index * line.out_width, 0);
  line.output = to.floats();
  if (to.dtype == DType::bfloat16 && !epilogue.has_program() && has_bfloat16_dot())
    return depthwise_line_to_bfloat16(line, weights, own);
  const Narrowed result(to, 1, sliding.out_line_elements());
  line.output = result.tile.data;
  depthwise_line(line, weights, own);
  epilogue.activate({line.output, line.channels}, line.out_width, line.channels);
}

}  // namespace actorflow
