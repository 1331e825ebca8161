// Operators that make a tensor from a few numbers.
#include <cmath>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr DTypeSet range_dtypes = dtypes::floats | DTypeSet{DType::int16, DType::int32, DType::int64};

void constant_types(Site& site) {
  require_indices(site, 0);
  if (!site.attributes().has("value")) return site.set_dtype(0, DType::float32);
  const Tensor& value = site.attributes().tensor("value");
  check(value.count() == 1, "the value must be one element");
  site.set_dtype(0, value.dtype());
}

void constant_of_shape(const Call& call) {
  if (!call.attributes().has("value")) return call.output().fill_with_zeros();
  fill_with(call.output(), call.attributes().tensor("value").bytes());
}

Dim integer_range_size(const Site& site) {
  const Dim start = site.elements(0)[0], limit = site.elements(1)[0], delta = site.elements(2)[0];
  check(delta != 0, "delta is zero");
  if (start.is_fixed() && limit.is_fixed() && delta.is_fixed()) {
    const __int128_t span = static_cast<__int128_t>(limit.size()) - start.size();
    const __int128_t size = (span + delta.size() - (delta.size() > 0 ? 1 : -1)) / delta.size();
    return static_cast<int64_t>(std::clamp<__int128_t>(size, 0, INT64_MAX));
  }
  return max(0 - floor_divide(start - limit, delta), 0);
}

Dim real_range_size(const Site& site) {
  if (!std::ranges::all_of(site.inputs().first(3), &Facts::is_constant)) return Dim::unknown();
  const double span = site.real(1) - site.real(0), delta = site.real(2);
  check(delta != 0, "delta is zero");
  const double size = std::ceil((site.dtype(0) == DType::float64 ? span : static_cast<float>(span)) / delta);
  check(std::isfinite(size), "the range has no finite size");
  return std::max<int64_t>(cast_number<int64_t>(size), 0);
}

void range_shapes(Site& site) {
  site.set_dims(0, {Dim::unknown()});
  for (size_t port = 0; port < 3; ++port)
    check(may_equal(product(site.dims(port)), 1), "input {} must be one element", port);
  site.set_dims(
      0, {dtypes::integers.contains(site.dtype(0)) ? integer_range_size(site) : real_range_size(site)});
}

void range(const Call& call) {
  dispatch<range_dtypes>(call.dtype(0), [&]<class T>() {
    // A product may wrap around although the element is in range.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const auto start = static_cast<Wide>(*call.input(0).data<T>()),
               delta = static_cast<Wide>(*call.input(2).data<T>());
    const std::span<T> elements = call.output().values<T>();
    for (size_t i = 0; i < elements.size(); ++i)
      elements[i] = static_cast<T>(start + static_cast<Wide>(i) * delta);
  });
}

void eye_types(Site& site) {
  if (site.attributes().has("dtype")) site.set_dtype(0, dtype_from_onnx(site.attributes().integer("dtype")));
}

void eye_shapes(Site& site) {
  check(site.rank(0) == 2, "the input must have 2 axes");
  rules::same_shape(site);
}

void eye(const Call& call) {
  const Tensor& output = call.output();
  const int64_t rows = output.shape()[0], columns = output.shape()[1], element_size = size_of(output.dtype());
  const int64_t diagonal = std::clamp(call.attributes().integer("k", 0), -rows, columns);
  const Tensor one = cast(Tensor::scalar(1.0F), output.dtype());
  output.fill_with_zeros();
  for (int64_t row = std::max<int64_t>(-diagonal, 0); row < std::min(rows, columns - diagonal); ++row)
    copy_bytes(output.bytes() + (row * columns + row + diagonal) * element_size, one.bytes(), element_size);
}

const OperatorFamily family{"Generators",
                            {
                                {.name = "ConstantOfShape",
                                 .dtypes = dtypes::all,
                                 .types = constant_types,
                                 .shapes = [](Site& site) { site.set_dims(0, site.elements(0)); },
                                 .compute = constant_of_shape},
                                {.name = "Range",
                                 .inputs = {3},
                                 .dtypes = range_dtypes,
                                 .types = rules::same_dtypes,
                                 .shapes = range_shapes,
                                 .compute = range},
                                {.name = "EyeLike",
                                 .kind = Kind::reads_shape,
                                 .dtypes = dtypes::all,
                                 .types = eye_types,
                                 .shapes = eye_shapes,
                                 .compute = eye,
                                 .gradient = no_gradient},
                            }};

}  // namespace
}  // namespace actorflow
