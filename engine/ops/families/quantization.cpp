// Conversions between real numbers and the integers that stand for them: real = (integer - zero) * scale.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/lines.hpp"
#include "engine/ops/value_range.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/tensor/small_floats.hpp"

namespace actorflow {
namespace {

constexpr DTypeSet quantized{DType::int8, DType::uint8, DType::int16, DType::uint16};
constexpr DTypeSet small_dtypes = dtypes::narrow_integers | dtypes::small_floats;
constexpr DTypeSet dequantizable = quantized | DTypeSet{DType::int32};
// fp16 and bf16 are not widened for QuantizeLinear, since the quotient is rounded to the scale's precision.
constexpr DTypeSet quantizable = dtypes::halves | DTypeSet{DType::float32, DType::int32};

DType dtype_attribute(const Operands& node, std::string_view name, DType fallback) {
  const int64_t code = node.attributes().integer(name, 0);
  return code == 0 ? fallback : dtype_from_onnx(code);
}

void quantize_types(Site& site) {
  const DType dtype = dtype_attribute(site, "output_dtype", site.has_input(2) ? site.dtype(2) : DType::uint8);
  check(!site.has_input(2) || site.dtype(2) == dtype, "output_dtype {} is not that of the zero point", dtype);
  check<Unsupported>((quantized | small_dtypes).contains(dtype), "quantising to {} is not supported", dtype);
  site.set_dtype(0, dtype);
}

void dequantize_types(Site& site) {
  site.require_same_dtype({0, 2});
  const DType dtype = dtype_attribute(site, "output_dtype", site.dtype(1));
  check<Unsupported>(dtype == DType::float32 || dtypes::halves.contains(dtype),
                     "dequantising to {} is not supported", dtype);
  site.set_dtype(0, dtype);
}

// The shape of a scale that has more than one element.
Dims scale_dims(const Site& site) {
  const int64_t block = site.attributes().integer("block_size", 0);
  check(block >= 0, "block_size {} is negative", block);
  Dims dims = site.dims(0);
  Dim& size = dims[site.axis(1)];
  if (block == 0) return {size};
  size = floor_divide(size - 1, block) + 1;
  return dims;
}

void scaled_shapes(Site& site) {
  rules::same_shape(site);
  const Dims scale = site.dims(1);
  check(!site.has_input(2) || may_equal(product(site.dims(2)), product(scale)),
        "the zero point must have the shape of the scale");
  if (may_equal(product(scale), 1)) return;
  const Dims wanted = scale_dims(site);
  check(may_equal(scale, wanted), "the scale must have one element or the shape {}, not {}", wanted, scale);
}

// Reshapes a node's tensors so that each scale and zero point broadcasts to the elements that it serves.
class Granularity {
 public:
  explicit Granularity(const Call& call) : is_per_tensor_(call.input(1).count() == 1) {
    if (is_per_tensor_) return;
    split_ = split_at(call.input(0).shape(), call.axis(1));
    block_ = std::min(call.attributes().integer("block_size", 0), split_.size);
  }

  Tensor data(const Tensor& tensor) const {
    if (is_per_tensor_) return tensor;
    const int64_t block = has_whole_blocks() ? block_ : 1;
    return tensor.reshaped({split_.outer, split_.size / block, block, split_.inner});
  }

  Tensor parameter(const Tensor& tensor) const {
    if (tensor.count() == 1) return tensor;
    if (block_ == 0) return tensor.reshaped({split_.size, 1, 1});
    if (has_whole_blocks()) return tensor.reshaped({split_.outer, split_.size / block_, 1, split_.inner});
    return repeated(tensor);
  }

 private:
  bool has_whole_blocks() const { return block_ != 0 && split_.size % block_ == 0; }

  Tensor repeated(const Tensor& tensor) const {
    Tensor result(tensor.dtype(), {split_.outer, split_.size, 1, split_.inner});
    const int64_t bytes = split_.inner * size_of(tensor.dtype()), blocks = divide_up(split_.size, block_);
    for (int64_t row = 0; row < split_.outer * split_.size; ++row) {
      const int64_t source = row / split_.size * blocks + row % split_.size / block_;
      copy_bytes(result.bytes() + row * bytes, tensor.bytes() + source * bytes, bytes);
    }
    return result;
  }

  bool is_per_tensor_;
  AxisSplit split_{};
  int64_t block_ = 0;
};

Tensor zero_point(const Call& call, DType dtype) {
  return call.has_input(2) ? call.input(2) : Tensor::zeros(dtype, {});
}

template <class T>
T quantize_number(float x, float scale, T zero) {
  constexpr float lowest = arithmetic::lowest<T>, highest = arithmetic::highest<T>;
  // Floats this large have no fraction, so the addition rounds to even. Unlike `rint`, it vectorises.
  constexpr float rounder = 0x1.8p23F;
  const float level = x / scale + rounder - rounder + zero;
  return static_cast<T>(std::min(std::max(lowest, level), highest));
}

void saturate_to_bits(const Tensor& output) {
  const Tensor bytes = as_bytes(output);
  const int levels = 1 << bits_of(output.dtype());
  if (bytes.dtype() == DType::int8) {
    for (int8_t& level : bytes.values<int8_t>())
      level = std::clamp<int8_t>(level, -levels / 2, levels / 2 - 1);
  } else {
    for (uint8_t& level : bytes.values<uint8_t>()) level = std::min<uint8_t>(level, levels - 1);
  }
}

void quantize(const Tensor& output, const Tensor& input, const Tensor& scale, const Tensor& zero) {
  if (dtypes::narrow_integers.contains(output.dtype())) {
    quantize(as_bytes(output), input, scale, as_bytes(zero));
    return saturate_to_bits(output);
  }
  if (output.dtype() == DType::uint8 && scale.count() == 1 && *scale.data<float>() != 0) {
    const Form form{.dtype = DType::uint8, .quantization = {*scale.data<float>(), *zero.data<uint8_t>()}};
    return cast_into(Tensor(form, output.shape(), output.bytes()), input);
  }
  dispatch<quantized>(output.dtype(), [&]<class T>() {
    map_elements<T, float, float, T>(output, {&input, &scale, &zero}, [](float x, float step, T origin) {
      return quantize_number(x, step, origin);
    });
  });
}

// The quotients of a division in some precision, as float64.
Tensor quotients(const Tensor& input, const Tensor& scale, DType precision) {
  const auto rounded = [&](const Tensor& tensor) {
    const bool rounds = precision == DType::float32 || dtypes::halves.contains(precision);
    return cast(rounds ? cast(tensor, precision) : tensor, DType::float64);
  };
  const Tensor dividend = rounded(input), divisor = rounded(scale), exact(DType::float64, input.shape());
  map_elements<double, double, double>(exact, {&dividend, &divisor}, std::divides{});
  return rounded(exact);
}

void compute_quantize(const Call& call) {
  const Granularity granularity(call);
  const Tensor output = granularity.data(call.output()), input = granularity.data(call.input(0));
  const Tensor scale = granularity.parameter(call.input(1));
  const Tensor zero = granularity.parameter(zero_point(call, output.dtype()));
  const DType precision = dtype_attribute(call, "precision", scale.dtype());
  if (dtypes::small_floats.contains(output.dtype())) {
    const Tensor levels = quotients(input, scale, precision), origin = cast(zero, DType::float64);
    if (call.has_input(2)) map_elements<double, double, double>(levels, {&levels, &origin}, std::plus{});
    return narrow_into(output, levels, {.saturates = call.attributes().flag("saturate", true)});
  }
  if (precision == DType::float32)
    return quantize(output, cast(input, precision), cast(scale, precision), zero);
  const Tensor exact = quotients(input, scale, precision), whole(DType::float32, input.shape());
  map_elements<float, double>(whole, {&exact}, [](double x) { return std::rint(x); });
  quantize(output, whole, Tensor::scalar(1.0F), zero);
}

void compute_dequantize(const Call& call) {
  const Granularity granularity(call);
  const Tensor output = granularity.data(call.output()), input = granularity.data(as_bytes(call.input(0)));
  const Tensor scale = granularity.parameter(cast(call.input(1), DType::float32));
  const Tensor zero = granularity.parameter(as_bytes(zero_point(call, input.dtype())));
  if (dtypes::small_floats.contains(input.dtype())) {
    const Tensor levels = widen_small_floats(input),
                 origin = call.has_input(2) ? widen_small_floats(zero) : Tensor::scalar(0.F);
    return map_elements<float, float, float, float>(
        output, {&levels, &scale, &origin},
        [](float x, float step, float zero_level) { return (x - zero_level) * step; });
  }
  dispatch<dequantizable>(input.dtype(), [&]<class T>() {
    map_elements<float, T, float, T>(output, {&input, &scale, &zero},
                                     [](int32_t x, float step, int32_t origin) {
                                       return static_cast<float>(arithmetic::subtract(x, origin)) * step;
                                     });
  });
}

void dynamic_types(Site& site) {
  for (size_t port : {0, 2}) site.set_dtype(port, DType::uint8);
}

void dynamic_shapes(Site& site) {
  for (size_t port : {1, 2}) site.set_dims(port, {});
  rules::same_shape(site);
}

// The range always holds zero, so that zero stays exact.
void compute_dynamic(const Call& call) {
  const auto [low, high] = range_with_zero(call.input(0).values<float>());
  const float scale = low == high ? 1 : (high - low) / arithmetic::highest<uint8_t>;
  *call.output(1).data<float>() = scale;
  *call.output(2).data<uint8_t>() = quantize_number<uint8_t>(-low, scale, 0);
  quantize(call.output(), call.input(0), call.output(1), call.output(2));
}

const OperatorFamily family{"Quantisation",
                            {
                                {.name = "QuantizeLinear",
                                 .inputs = {2, 3},
                                 .dtypes = quantizable,
                                 .types = quantize_types,
                                 .shapes = scaled_shapes,
                                 .compute = compute_quantize},
                                {.name = "DequantizeLinear",
                                 .inputs = {2, 3},
                                 .dtypes = dequantizable | small_dtypes,
                                 .types = dequantize_types,
                                 .shapes = scaled_shapes,
                                 .compute = compute_dequantize},
                                {.name = "DynamicQuantizeLinear",
                                 .outputs = {3},
                                 .dtypes = {DType::float32},
                                 .types = dynamic_types,
                                 .shapes = dynamic_shapes,
                                 .compute = compute_dynamic},
                            }};

}  // namespace
}  // namespace actorflow
