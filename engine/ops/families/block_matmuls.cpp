// A matmul whose weights are integers of 4 or 8 bits, with a scale for each block along the depth.
#include <cmath>

#include "engine/ops/matmul.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/quantized_matmul.hpp"
#include "engine/ops/required_dims.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// x is [..., depth]. The weights are uint8 [columns, blocks * block_size * bits / 8], low nibble first. The
// optional bias is [columns]. The scales and the optional zero points, a byte each, are [columns, blocks].
constexpr size_t weights_port = 1, bias_port = matmul_ports::bias.port,
                 scales_port = matmul_ports::weight_scales.port,
                 zero_points_port = matmul_ports::weight_zero_points.port;

// So many columns are dequantised at a time, which keeps the floats in the cache.
constexpr int64_t strip_columns = 32;

void block_types(Site& site) {
  site.require_same_dtype({0, bias_port});
  check(site.dtype(weights_port) == DType::uint8, "the weights must be uint8");
  check(site.dtype(scales_port) == DType::float32, "the scales must be float32");
  check(!site.has_input(zero_points_port) || site.dtype(zero_points_port) == DType::uint8,
        "the zero points must be uint8");
}

void block_shapes(Site& site) {
  const int64_t bits = site.attributes().integer("bits"), block = site.attributes().integer("block_size");
  check<Unsupported>(bits == 4 || bits == 8, "bits = {} is not supported", bits);
  check(block > 0 && block <= max_block_size && block % 2 == 0, "block_size {} must be even, from 2 to {}",
        block, max_block_size);
  Dims dims = site.dims(0);
  check(!dims.empty() && site.rank(weights_port) == 2,
        "it needs an axis to sum over, and a matrix of weights");
  const Dim columns = site.dims(weights_port)[0], blocks = ceil_divide(dims.back(), block);
  require_dims(site, weights_port, {columns, blocks * (block * bits / 8)});
  require_dims(site, bias_port, {columns});
  for (size_t port : {scales_port, zero_points_port}) require_dims(site, port, {columns, blocks});
  dims.back() = columns;
  site.set_dims(0, std::move(dims));
}

// Each block of a row, rounded to a multiple of its largest magnitude over 127, with ties to even.
Tensor rounded_to_int8(const Tensor& x, int64_t rows, int64_t depth, int64_t block) {
  Tensor rounded = x.clone();
  parallel_for(rows, 4.0 * depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t first = 0; first < depth; first += block) {
        const auto values =
            rounded.values<float>().subspan(row * depth + first, std::min(block, depth - first));
        float peak = 0;
        for (float value : values) peak = std::max(peak, std::abs(value));
        const float scale = peak / 127, inverse = std::isnormal(scale) ? 127 / peak : 0;
        for (float& value : values) value = std::rint(value * inverse) * scale;
      }
    }
  });
  return rounded;
}

void dequantize_column(const Call& call, int64_t column, int64_t bits, int64_t block, std::span<float> line) {
  const Tensor &weights = call.input(weights_port), &scales = call.input(scales_port);
  const uint8_t* bytes = weights.data<uint8_t>() + column * weights.shape()[1];
  for (int64_t first = 0; first < std::ssize(line); first += block) {
    const int64_t index = column * scales.shape()[1] + first / block;
    const float scale = scales.data<float>()[index];
    const int zero = call.has_input(zero_points_port) ? call.input(zero_points_port).data<uint8_t>()[index]
                                                      : 1 << (bits - 1);
    for (int64_t i = first; i < std::min(first + block, std::ssize(line)); ++i) {
      const int level = bits == 8 ? bytes[i] : bytes[i / 2] >> (i % 2 * 4) & 0xF;
      line[i] = static_cast<float>(level - zero) * scale;
    }
  }
}

void multiply_blocks(const Call& call) {
  const int64_t bits = call.attributes().integer("bits"), block = call.attributes().integer("block_size");
  const Tensor& output = call.output();
  const int64_t columns = output.shape().back(), rows = output.count() / columns;
  const int64_t depth = call.input(0).shape().back();
  const Tensor x = call.attributes().flag("quantizes_input")
                       ? rounded_to_int8(call.input(0), rows, depth, block)
                       : call.input(0);
  const bool has_bias = call.has_input(bias_port);
  const Matrix<float> result{output.data<float>(), columns};
  for (int64_t row = 0; has_bias && row < rows; ++row)
    std::ranges::copy(call.input(bias_port).values<float>(), &result(row, 0));

  const Strips strips(columns, strip_columns);
  const double strip_ns =
      static_cast<double>(strips.width() * depth) + matmul_ns(rows, strips.width(), depth);
  parallel_for(strips.count(), strip_ns, [&](int64_t begin, int64_t end) {
    std::vector<float> weights(strips.width() * depth);
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t first = strips.first(strip), length = strips.length(strip);
      for (int64_t i = 0; i < length; ++i)
        dequantize_column(call, first + i, bits, block, std::span(weights).subspan(i * depth, depth));
      multiply<float>({.rows = rows,
                       .columns = length,
                       .depth = depth,
                       .a = {x.data<float>(), depth},
                       .b = {weights.data(), 1, depth},
                       .result = result.from(0, first),
                       .accumulates = has_bias});
    }
  });
}

const OperatorFamily family{
    "Quantised matmuls",
    {
        {.name = "BlockMatMul",
         .inputs = {4, 5},
         .dtypes = {DType::float32},
         .in_onnx = false,
         .types = block_types,
         .shapes = block_shapes,
         .compute = multiply_blocks,
         .work = [](const Site& site) { return matmul_work(*site.output().dims, site.dims(0)); }},
    }};

}  // namespace
}  // namespace actorflow
