// Matmuls and convolutions of quantised bytes.
#include <bit>

#include "engine/ops/arithmetic.hpp"
#include "engine/ops/convolution.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/quantized_operands.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

using namespace quantised;

// The parameters of some rows or columns.
struct LineParameters {
  LineParameters(const Quantised& operand, int64_t first, int64_t count)
      : zero_points(operand.zero_points.values<int32_t>().subspan(first, count)),
        scales(operand.scales.data<float>() + first) {}

  bool is_centred() const {
    return std::ranges::all_of(zero_points, [](int32_t value) { return value == 0; });
  }

  std::span<const int32_t> zero_points;
  const float* scales;
};

// Multiplies the operands less their zero points, by (a - p)(b - q) = ab - pb - q(a - p).
void multiply_centred(const ByteGemm& product, const LineParameters& by_row, const LineParameters& by_column,
                      const int32_t* bias) {
  const auto [rows, columns, depth, a, b, result, accumulates] = product;
  multiply_bytes(product);
  const std::vector<int8_t> ones(depth, 1);
  std::vector<int32_t> row_sums(rows), column_sums(columns);
  if (!by_column.is_centred()) multiply_bytes({rows, 1, depth, a, {ones.data(), 1}, {row_sums.data(), 1}});
  if (!by_row.is_centred()) {
    const Matrix<const uint8_t> row_of_ones{reinterpret_cast<const uint8_t*>(ones.data()), depth};
    multiply_bytes({1, columns, depth, row_of_ones, b, {column_sums.data(), columns}});
  }
  parallel_for(rows, 0.3 * columns, [&](int64_t begin, int64_t end) {
    const int32_t *b_sums = column_sums.data(), *q = by_column.zero_points.data();
    for (int64_t row = begin; row < end; ++row) {
      const uint32_t p = by_row.zero_points[row], start = bias == nullptr ? 0 : bias[row];
      const uint32_t a_sum = row_sums[row] - static_cast<uint32_t>(depth) * p;
      int32_t* sums = &result(row, 0);
      vector_loop(columns, [=](int64_t i) {
        sums[i] = static_cast<int32_t>(start + sums[i] - p * b_sums[i] - a_sum * q[i]);
      });
    }
  });
}

class Requantiser {
 public:
  Requantiser(const Call& call, const Ports& ports)
      : scale_(static_cast<float>(call.real(ports.output_scale))),
        zero_point_(static_cast<int32_t>(call.integer(ports.output_zero_point))),
        lowest_(static_cast<float>((call.output().dtype() == DType::int8 ? -128 : 0) - zero_point_)),
        highest_(lowest_ + 255) {}

  // Both kinds of byte are stored as the low bits of the result.
  void store(std::byte* __restrict output, const int32_t* sums, float row_scale, const float* column_scales,
             int64_t count) const {
    // Adding this leaves no bits for a fraction, so it rounds to the nearest even integer.
    constexpr float rounder = 0x1.8p23F;
    vector_loop(count, [=, *this](int64_t i) {
      const float scaled = static_cast<float>(sums[i]) * (row_scale * column_scales[i] / scale_);
      const float clamped = std::min(highest_, std::max(lowest_, scaled));
      output[i] = static_cast<std::byte>(std::bit_cast<uint32_t>(clamped + rounder) + zero_point_);
    });
  }

 private:
  float scale_;
  int32_t zero_point_;
  float lowest_, highest_;
};

// Fills the part of the output that starts at `offset`, with rows `stride` apart. The product has no result
// yet.
void fill_output(const Call& call, const Ports& ports, ByteGemm product, const LineParameters& by_row,
                 const LineParameters& by_column, const int32_t* bias, int64_t offset, int64_t stride) {
  if (!ports.requantises()) {
    product.result = {call.output().data<int32_t>() + offset, stride};
    return multiply_centred(product, by_row, by_column, bias);
  }
  const Tensor sums(DType::int32, {product.rows, product.columns});
  product.result = {sums.data<int32_t>(), product.columns};
  multiply_centred(product, by_row, by_column, bias);
  const Requantiser requantiser(call, ports);
  parallel_for(product.rows, 0.4 * product.columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      requantiser.store(call.output().bytes() + offset + row * stride, &product.result(row, 0),
                        by_row.scales[row], by_column.scales, product.columns);
    }
  });
}

void multiply_quantised(const Call& call, const Ports& ports) {
  const Quantised a(call, ports.first, rows_of(call.dims(0)), DType::uint8);
  const Quantised b(call, ports.second, columns_of(call.dims(ports.second.values)), DType::int8);
  for_each_matmul(a.values.shape(), b.values.shape(), [&](const StackedMatmul& product) {
    const int64_t rows = product.rows, columns = product.columns;
    fill_output(call, ports, product.of<uint8_t, int8_t, int32_t>(a.values, b.values),
                {a, product.a_index * rows, rows}, {b, product.b_index * columns, columns}, nullptr,
                product.result_offset(), columns);
  });
}

void add_tap(int32_t* sums, const int8_t* image, const TapRun& run, int64_t step, int16_t weight,
             int16_t zero_point) {
  const auto add = [to = sums + run.position, from = image + run.element, weight, zero_point](int64_t i,
                                                                                              int64_t at) {
    to[i] = arithmetic::add(to[i], weight * static_cast<int16_t>(from[at] - zero_point));
  };
  if (step == 1) return vector_loop(run.length, [=](int64_t i) { add(i, i); });
  for (int64_t i = 0; i < run.length; ++i) add(i, i * step);
}

// Where each channel has one filter of its own, patches would cost more than they save.
void convolve_depthwise(const Call& call, const Ports& ports, const Quantised& images,
                        const Quantised& filters, const int32_t* bias) {
  const Tensor& output = call.output();
  const Taps taps(convolution_window(call, ports.second.values), images.values.shape(), output.shape());
  const int64_t channels = output.shape()[1], tap_count = taps.count();
  const auto zero_point = static_cast<int16_t>(*images.zero_points.data<int32_t>());
  taps.for_each_strip(output.shape()[0] * channels, [&](const PlaneStrip& strip, int64_t begin, int64_t end) {
    std::vector<int32_t> sums;
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t channel = plane % channels, offset = plane * taps.position_count() + strip.first;
      const uint8_t* weights = filters.values.data<uint8_t>() + channel * tap_count;
      const int8_t* image = images.values.data<int8_t>() + plane * taps.image_size();
      const int32_t centre = filters.zero_points.data<int32_t>()[channel];
      sums.assign(strip.length, bias == nullptr ? 0 : bias[channel]);
      for (const TapRun& run : strip.runs)
        add_tap(sums.data(), image, run, strip.step, static_cast<int16_t>(weights[run.tap] - centre),
                zero_point);
      if (ports.requantises()) {
        Requantiser(call, ports)
            .store(output.bytes() + offset, sums.data(), filters.scales.data<float>()[channel],
                   images.scales.data<float>(), strip.length);
      } else {
        std::ranges::copy(sums, output.data<int32_t>() + offset);
      }
    }
  });
}

void convolve_quantised(const Call& call, const Ports& ports) {
  const size_t weights_port = ports.second.values;
  const Quantised filters(call, ports.second, filters_of(call.dims(weights_port)), DType::uint8);
  const Quantised images(call, ports.first, {{split_at(call.output().shape(), 1).inner}}, DType::int8);
  const int32_t* bias = call.has_input(ports.bias) ? call.input(ports.bias).data<int32_t>() : nullptr;
  if (filters.values.shape()[1] == 1 && filters.values.shape()[0] == images.values.shape()[1])
    return convolve_depthwise(call, ports, images, filters, bias);
  const auto padding = static_cast<int8_t>(*images.zero_points.data<int32_t>());
  for_each_patch_matrix<int8_t>(
      call, weights_port, images.values.data<int8_t>(), padding, [&](const PatchStrip& strip, auto patches) {
        fill_output(
            call, ports,
            {strip.rows, strip.columns, strip.depth, strip.filters_in<uint8_t>(filters.values), patches},
            {filters, strip.filter, strip.rows}, {images, 0, strip.columns},
            bias == nullptr ? bias : bias + strip.filter, strip.output_offset, strip.output_stride);
      });
}

Operator on_bytes(std::string name, Arity inputs, const Ports& ports) {
  return {.name = std::move(name), .inputs = inputs, .dtypes = bytes, .types = [&](Site& site) {
            quantised_types(site, ports);
          }};
}

Operator quantised_matmul(std::string name, Arity inputs, const Ports& ports) {
  Operator op = on_bytes(std::move(name), inputs, ports);
  op.shapes = [&](Site& site) {
    const Dims a = site.dims(0), b = site.dims(ports.second.values);
    site.set_dims(0, matmul_dims(a, b));
    check_parameters(site, ports, rows_of(a), columns_of(b));
  };
  op.compute = [&](const Call& call) { multiply_quantised(call, ports); };
  op.work = [](const Site& site) { return matmul_work(*site.output().dims, site.dims(0)); };
  return op;
}

Operator quantised_convolution(std::string name, Arity inputs, const Ports& ports) {
  Operator op = on_bytes(std::move(name), inputs, ports);
  op.shapes = [&](Site& site) {
    convolution_shapes(site, ports.second.values, ports.bias);
    check_parameters(site, ports, whole_tensor(), filters_of(site.dims(ports.second.values)));
  };
  op.compute = [&](const Call& call) { convolve_quantised(call, ports); };
  op.work = [&](const Site& site) { return convolution_work(site, ports.second.values); };
  return op;
}

const OperatorFamily family{"Quantised matmuls",
                            {
                                quantised_matmul("MatMulInteger", {2, 4}, integer_ports),
                                quantised_matmul("QLinearMatMul", {8}, qlinear_ports),
                                quantised_convolution("ConvInteger", {2, 4}, integer_ports),
                                quantised_convolution("QLinearConv", {8, 9}, qlinear_ports),
                            }};

}  // namespace
}  // namespace actorflow
