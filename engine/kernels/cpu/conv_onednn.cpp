// Convolution on oneDNN: any in float32, transposed ones too, and those of images in int8 and bfloat16.
#include <algorithm>

#include "engine/kernels/cpu/onednn_matmul.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/matmul_node.hpp"

namespace actorflow {
namespace {

using dnnl::memory;

memory::desc channels_last(const Shape& shape, DType dtype) {
  return onednn::strided(shape, dtype, Layout::nhwc(shape.size()).strides(shape));
}

// The filters first and the channels last.
std::vector<int> filter_order(const Site& site) {
  return site.rank(1) == 4 ? std::vector{0, 2, 3, 1} : std::vector{0, 2, 1};
}

// As groups, filters, channels and taps. ONNX stores a transposed convolution's channels before its filters.
memory::desc stored_weights(const Site& site, Arithmetic arithmetic) {
  Shape shape = site.input(1).nominal_shape();
  Strides strides = arithmetic == Arithmetic::float32
                        ? row_major_strides(shape)
                        : onednn::weight_strides(arithmetic, shape, filter_order(site));
  const int64_t groups = site.attributes().integer("group", 1);
  if (groups > 1) {
    shape[0] /= groups;
    strides.insert(strides.begin(), shape[0] * strides[0]);
    shape.insert(shape.begin(), groups);
  }
  if (const size_t first = groups > 1 ? 1 : 0; site.node().op == "ConvTranspose") {
    std::swap(shape[first], shape[first + 1]);
    std::swap(strides[first], strides[first + 1]);
  }
  return onednn::strided(shape, weights_dtype(arithmetic), strides);
}

dnnl::primitive_desc describe(const Site& site, Arithmetic arithmetic, bool has_bias) {
  const bool is_transposed = site.node().op == "ConvTranspose";
  Window window = is_transposed ? transposed_window(site) : convolution_window(site);
  for (int64_t& dilation : window.dilations) --dilation;
  const Shape input = site.input(0).nominal_shape(), output = site.output().nominal_shape();
  const memory::desc bias = has_bias ? onednn::strided({output[1]}, DType::float32, {1}) : memory::desc();
  dnnl::primitive_attr attributes = onednn::base_attributes();
  // The padding stands for zero, so oneDNN must know which byte does.
  if (arithmetic == Arithmetic::int8) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  const auto make = [&]<class Primitive>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
    return typename Primitive::primitive_desc(
        onednn::cpu(), dnnl::prop_kind::forward_inference, algorithm,
        channels_last(input, row_dtype(arithmetic)), onednn::in_any_layout(stored_weights(site, arithmetic)),
        bias, channels_last(output, onednn::sums_dtype(arithmetic)), window.strides, window.dilations,
        window.pads_begin, window.pads_end, attributes, true);
  };
  return onednn::unless_reference(
      is_transposed ? make.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
                    : make.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct));
}

Bind prepare_float32(const Site& nominal) {
  return [epilogue = std::make_shared<const Epilogue>(nominal),
          weights = std::make_shared<onednn::Weights>(stored_weights(nominal, Arithmetic::float32),
                                                      nominal.input(1).value)](const Site& site) -> Launch {
    if (!epilogue->fits(site, product(*site.output().dims).size())) return {};
    const auto description = describe(site, Arithmetic::float32, epilogue->bias_port.has_value());
    if (!description) return {};
    return [epilogue, primitive = onednn::Primitive(description, *weights)](const Call& call) {
      primitive.run({call.input(0).bytes(), call.output().bytes(), epilogue->finish(call, 0).bias});
      epilogue->complete(call);
    };
  };
}

void offer_float32(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.rank(0) >= 3 && site.rank(0) <= 5, "it is not over one to three axes") ||
      !query.require(site.input(1).is_constant() && site.input(1).value.count() > 0,
                     "its weights are not constant")) {
    return;
  }
  const int64_t terms = site.input(1).value.count() / site.output().nominal_shape()[1];
  if (!query.require(terms <= onednn::max_terms, "its sums are too long")) return;
  // Asking takes a while, and every processor has fast code for the dense case.
  const bool is_dense = site.node().op == "Conv" && site.attributes().integer("group", 1) == 1;
  if (!query.require(is_dense || describe(site, Arithmetic::float32, false),
                     "oneDNN has only its reference code for it"))
    return;
  const Shape weights = site.input(1).nominal_shape();
  const double places =
      site.node().op == "Conv" ? site.output().nominal_count() : site.input(0).nominal_count();
  // Its vectors run along the filters too, and a part of one costs as much as a whole.
  const Shape result = site.output().nominal_shape();
  const double padding =
      static_cast<double>(round_up(result[1], vector_lanes())) / static_cast<double>(result[1]);
  const double operations = 2 * places * padding * static_cast<double>(split_at(weights, 0).inner);
  const double passes = site.node().body ? 2 : 1;
  Candidate candidate = query.in_float32(
      onednn::call_ns +
          arithmetic_ns(operations,
                        weights[1] >= vector_lanes() ? efficiency::interleaved : efficiency::few_channels) +
          memory_ns(4 * site.input(1).nominal_count()) + passes * traffic_ns(port_bytes(site)) +
          Epilogue(site).element_ns() * site.output().nominal_count(),
      prepare_float32);
  set_layouts(candidate, site, Layout::nhwc(site.rank(0)), {});
  query.offer(std::move(candidate));
}

// oneDNN's convolutions pass their int32 sums through float32, which holds whole numbers up to 2^24. Bytes
// can reach 255 times a filter's positive weights, or its negative ones, whatever their zero point.
bool has_exact_sums(const Tensor& weights) {
  constexpr int64_t max_total = (1 << 24) / 255;
  const int64_t depth = weights.count() / weights.shape()[0];
  if (depth * 128 <= max_total) return true;
  // Reading the weights takes a while, which is wasted where another kernel wins.
  if (!onednn::is_faster(Arithmetic::int8)) return false;
  for (auto rest = weights.values<int8_t>(); !rest.empty(); rest = rest.subspan(depth)) {
    int32_t positive = 0, negative = 0;
    for (const int8_t weight : rest.first(depth)) {
      positive += std::max<int8_t>(weight, 0);
      negative -= std::min<int8_t>(weight, 0);
    }
    if (std::max(positive, negative) > max_total) return false;
  }
  return true;
}

void offer_narrow(Query& query) {
  if (!require_image_convolution(query)) return;
  const Site& site = query.site;
  const ImageConvolution conv(site);
  const int64_t channels = conv.channels / conv.groups;
  if (!query.require(conv.groups == 1 || channels > 1, "it is depthwise")) return;
  const auto arithmetic = onednn::require_narrow_arithmetic(query, conv.taps() * channels);
  if (!arithmetic || !query.require(arithmetic != Arithmetic::int8 || has_exact_sums(site.input(1).value),
                                    "oneDNN might round its sums"))
    return;
  const onednn::NarrowMatmul narrow{.arithmetic = *arithmetic,
                                    .rows = conv.out_pixels(),
                                    .depth = channels,
                                    .columns = conv.filters,
                                    .taps = conv.taps(),
                                    .groups = conv.groups,
                                    .weights_order = filter_order(site),
                                    .weights = stored_weights(site, *arithmetic),
                                    .describe = describe,
                                    .takes_zero_point = arithmetic == Arithmetic::int8};
  auto candidate = onednn::narrow_candidate(query, narrow);
  if (!candidate) return;
  set_layouts(*candidate, site, Layout::nhwc(site.rank(0)), Layout(candidate->inputs[1].layout));
  offer_matmul(query, *candidate);
}

const KernelRegistration registration{
    {.name = "conv.onednn", .ops = {"Conv", "ConvTranspose"}, .target = Target::cpu, .offer = offer_float32},
    {.name = "conv.onednn_narrow",
     .ops = {"Conv", "QuantizedConv"},
     .target = Target::cpu,
     .offer = offer_narrow},
};

}  // namespace
}  // namespace actorflow
