#include "engine/ops/quantized_operands.hpp"

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow::quantised {
namespace {

void check_fit(const Site& site, std::initializer_list<size_t> ports, const Lines& lines) {
  for (size_t port : ports) {
    if (!site.has_input(port) || may_equal(product(site.dims(port)), 1)) continue;
    const Dims given = lines.aligned(site.dims(port));
    const auto fits = [](Dim size, Dim whole) { return may_equal(size, 1) || may_equal(size, whole); };
    check(given.size() <= lines.dims.size() &&
              std::equal(given.rbegin(), given.rend(), lines.dims.rbegin(), fits),
          "input {} must hold one value or broadcast to {}", port, lines.dims);
  }
}

// A parameter's value for each line. One that is left out is zero.
Tensor per_line(const Call& call, size_t port, const Lines& lines, DType dtype) {
  const Shape shape = to_shape(lines.dims);
  if (!call.has_input(port)) return Tensor::zeros(dtype, shape);
  const Tensor given = cast(call.input(port), dtype), spread(dtype, shape);
  const Shape aligned = given.count() == 1 ? Shape{} : to_shape(lines.aligned(call.dims(port)));
  copy_into(spread, given.bytes(), broadcast_strides(aligned, shape));
  return spread;
}

}  // namespace

void quantised_types(Site& site, const Ports& ports) {
  site.set_dtype(0, ports.requantises() ? site.dtype(ports.output_zero_point) : DType::int32);
  for (size_t port : {ports.first.values, ports.second.values, ports.output_zero_point})
    check(port == no_port || bytes.contains(site.dtype(port)), "input {} must be int8 or uint8", port);
  for (size_t port : {ports.first.scale, ports.second.scale, ports.output_scale}) {
    check(port == no_port || (dtypes::floats | dtypes::halves).contains(site.dtype(port)),
          "the scale at input {} must be a float", port);
  }
  for (const QuantisedPorts& operand : {ports.first, ports.second})
    site.require_same_dtype({operand.values, operand.zero_point});
  check(!site.has_input(ports.bias) || site.dtype(ports.bias) == DType::int32, "the bias must be int32");
}

Lines whole_tensor() { return {{1}}; }

Lines rows_of(Dims a) {
  a.back() = 1;
  return {a, std::max<size_t>(a.size(), 2) - 2};
}

Lines columns_of(Dims b) {
  b[std::max<size_t>(b.size(), 2) - 2] = 1;
  return {b, b.size() - 1};
}

Lines filters_of(const Dims& weights) { return {{weights[0]}}; }

void check_parameters(const Site& site, const Ports& ports, const Lines& first, const Lines& second) {
  check_fit(site, {ports.first.zero_point, ports.first.scale}, first);
  check_fit(site, {ports.second.zero_point, ports.second.scale}, second);
  check_fit(site, {ports.output_zero_point, ports.output_scale}, whole_tensor());
}

Quantised::Quantised(const Call& call, QuantisedPorts ports, const Lines& lines, DType wanted)
    : values(call.input(ports.values)),
      zero_points(per_line(call, ports.zero_point, lines, DType::int32)),
      scales(per_line(call, ports.scale, lines, DType::float32)) {
  if (values.dtype() == wanted) return;
  const Tensor given = std::exchange(values, Tensor(wanted, values.shape()));
  map_elements<uint8_t, uint8_t>(values, {&given}, [](uint8_t value) { return value ^ 0x80; }, byte_copy_ns);
  for (int32_t& zero_point : zero_points.values<int32_t>()) zero_point += wanted == DType::uint8 ? 128 : -128;
}

}  // namespace actorflow::quantised
