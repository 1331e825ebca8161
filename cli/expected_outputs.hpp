#pragma once

#include <optional>

#include "engine/tensor/tensor.hpp"

namespace actorflow::cli {

/// A real number matches if it is within `absolute + relative * |expected|`. All else must be equal.
struct Tolerances {
  /// By default 0.001, as in ONNX's own tests, or two steps of a type that is coarser than that.
  std::optional<double> relative;
  /// By default a ten-thousandth of the output's largest magnitude, since sums that cancel keep their terms'
  /// rounding.
  std::optional<double> absolute;
};

/// Says how an output differs from the one that is expected. Empty if it matches.
std::string mismatch(const Tensor& output, const Tensor& expected, const Tolerances& tolerances);

}  // namespace actorflow::cli
