#pragma once

#include <cmath>
#include <limits>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Converts one number. Floats go to integers toward zero, saturating, and NaN becomes 0.
template <class To, class From>
To cast_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (value >= static_cast<From>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
  }
  return static_cast<To>(value);
}

/// Converts every stored element into `to`, which has the same layout. Floats round to nearest, ties to even.
/// A tensor whose form is quantised counts as the real numbers that it stands for.
void cast_into(const Tensor& to, const Tensor& from);

/// The tensor in another dtype, or the tensor itself where it has that dtype.
Tensor cast(const Tensor& tensor, DType dtype);

/// A row-major tensor's elements, whatever its dtype.
std::vector<int64_t> to_integers(const Tensor& tensor);
std::vector<double> to_reals(const Tensor& tensor);

}  // namespace actorflow
