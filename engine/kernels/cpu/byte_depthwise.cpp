#include "engine/kernels/cpu/byte_depthwise.hpp"

#include <cstring>

#include "engine/kernels/cpu/conv_depthwise.hpp"
#include "engine/kernels/cpu/line_ring.hpp"
#include "engine/kernels/vector/byte_windows.hpp"
#include "engine/ops/quantized_matmul.hpp"

namespace actorflow {
namespace {

constexpr int64_t stack_height = word_depth(Arithmetic::int8);

Launch bind(const Site& site, const std::shared_ptr<const PackedWeights>& weights) {
  const ImageConvolution conv(site);
  if (!weights->epilogue.fits(site, conv.out_pixels() * conv.filters)) return {};
  return [conv, weights](const Call& call) {
    const StoredTile images(call.input(0), conv.width * conv.channels), results(call.output(), conv.channels);
    const double line_ns =
        ByteDepthwise::element_ns(conv) * static_cast<double>(conv.out_width * conv.channels);
    for_each_band(conv.batch * conv.out_height, line_ns, [&](int64_t begin, int64_t end) {
      ByteDepthwise kernel(conv, *weights, call, results, weights->input_quantization(call));
      for (int64_t index = begin; index < end; ++index)
        kernel.convolve(index, results.at(index * conv.out_width, 0).data,
                        [&](int64_t line) { return images.at(line, 0).data; });
    });
  };
}

void offer_bytes(Query& query) {
  if (!require_image_convolution(query) || !require_quantized_input(query)) return;
  const Site& site = query.site;
  const ImageConvolution conv(site);
  if (!require_depthwise(query, conv) ||
      !query.require(conv.channels >= vector_lanes(), "it has less than a vector of channels") ||
      !query.require(!matmul_ports::weight_zero_points.find(site), "its weights have zero points"))
    return;
  Candidate candidate = query.in_float32(
      (ByteDepthwise::element_ns(conv) + Epilogue(site).element_ns()) * site.output().nominal_count(),
      prepares_weights(Arithmetic::int8, conv.channels, conv.channels, bind));
  set_layouts(candidate, site, Layout::nhwc(site.rank(0)), {});
  candidate.inputs[0] = candidate.inputs[0].stored_as(row_storage(Arithmetic::int8, site.input(0)));
  candidate.inputs[1] = ByteDepthwise::weights_form(site.rank(0));
  offer_matmul(query, candidate);
}

const KernelRegistration registration{
    {.name = "conv.depthwise", .ops = {"QuantizedConv"}, .target = Target::cpu, .offer = offer_bytes}};

}  // namespace

Form ByteDepthwise::weights_form(size_t rank) {
  // Over one axis the window has one line. The axis of its one channel then makes up the rest of a word.
  if (rank == 3) return {DType::int8, Layout({2, 1, 0}, {{1, stack_height}})};
  return {DType::int8, Layout({2, 3, 1, 0}, {{2, stack_height}})};
}

double ByteDepthwise::element_ns(const ImageConvolution& conv) {
  // Stacking the lines and finishing the sums take about as long as this many dot products.
  constexpr int64_t other_steps = 8;
  const int64_t steps = divide_up(conv.window.kernel[0], stack_height) * conv.window.kernel[1] + other_steps;
  return arithmetic_ns(2.0 * static_cast<double>(steps * stack_height), speedup(Arithmetic::int8));
}

ByteDepthwise::ByteDepthwise(const ImageConvolution& conv, const PackedWeights& weights, const Call& call,
                             const StoredTile& result, Quantization input)
    : conv_(conv),
      epilogue_(weights.epilogue),
      matmul_(weights, call, result, input),
      stacks_(divide_up(conv.window.kernel[0], stack_height)),
      padded_width_(conv.window.pads_begin[1] + conv.width + conv.window.pads_end[1]),
      words_(stacks_ * padded_width_ * conv.channels),
      padding_(divide_up(conv.width * conv.channels, stack_height)),
      sums_(conv.out_width * conv.channels) {
  std::memset(padding_.data(), input.zero_point, conv.width * conv.channels);
  const int64_t pixel_bytes = conv.channels * stack_height;
  for (int64_t stack = 0; stack < stacks_; ++stack) {
    float* line = words_.data() + stack * padded_width_ * conv.channels;
    std::memset(line, input.zero_point, conv.window.pads_begin[1] * pixel_bytes);
    std::memset(line + (conv.window.pads_begin[1] + conv.width) * conv.channels, input.zero_point,
                conv.window.pads_end[1] * pixel_bytes);
  }
}

void ByteDepthwise::convolve(int64_t index, void* to, const std::function<const void*(int64_t)>& input_line) {
  const Window& window = conv_.window;
  const int64_t channels = conv_.channels,
                top = index % conv_.out_height * window.strides[0] - window.pads_begin[0];
  for (int64_t stack = 0; stack < stacks_; ++stack) {
    std::array<const std::byte*, stack_height> lines{};
    for (int64_t tap = stack * stack_height; const std::byte*& line : lines) {
      const int64_t y = top + tap * window.dilations[0];
      const bool is_inside = tap++ < window.kernel[0] && y >= 0 && y < conv_.height;
      line = static_cast<const std::byte*>(is_inside ? input_line(index / conv_.out_height * conv_.height + y)
                                                     : padding_.data());
    }
    stack_lines(words_.data() + (stack * padded_width_ + window.pads_begin[1]) * channels, lines,
                conv_.width * channels);
  }
  depthwise_byte_line({.input = words_.data(),
                       .lines = stacks_,
                       .width = padded_width_,
                       .channels = channels,
                       .kernel = window.kernel[1],
                       .stride = window.strides[1],
                       .pad = 0,
                       .output = sums_.data(),
                       .out_width = conv_.out_width,
                       .dilation = window.dilations[1]},
                      matmul_.panels, matmul_.finish.bias);
  matmul_.c.data = static_cast<std::byte*>(to);
  for (int64_t column = 0, width = max_panel_width(); column < channels; column += width) {
    epilogue_.store(matmul_.c.at(0, column), {sums_.data() + column, channels}, conv_.out_width,
                    std::min(width, channels - column), matmul_.finish.at(index * conv_.out_width, column));
  }
}

}  // namespace actorflow
