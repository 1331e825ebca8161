// The floats of 8 and 4 bits. Each takes a byte in memory, and they have no arithmetic.
#pragma once

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// How a number that a small float cannot hold becomes one. The defaults are those of ONNX's Cast.
struct Narrowing {
  enum Direction : uint8_t { up, down, nearest };

  /// Whether what is too large becomes the largest number, as opposed to infinity or NaN.
  bool saturates = true;
  /// Only for float8_e8m0fnu. The others round to nearest, ties to even.
  Direction direction = up;
};

/// Fills a tensor of small floats from one of any dtype.
void narrow_into(const Tensor& to, const Tensor& from, Narrowing narrowing = {});
/// A tensor of small floats as float32, which holds them all exactly.
Tensor widen_small_floats(const Tensor& tensor);

}  // namespace actorflow
