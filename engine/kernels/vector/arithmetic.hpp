#pragma once

#include <cstdint>

#include "engine/tensor/dtype.hpp"

namespace actorflow {

/// The types that a matmul multiplies. Its sums are float32, or int32 for `int8`.
///
/// One routine serves them all, because it sees both factors as 32-bit words: one float32, two halves or four
/// bytes, which follow each other along the depth.
enum class Arithmetic : uint8_t {
  float32,
  /// Rows of float32, and weights that are widened in registers.
  float16_weights,
  bfloat16_weights,
  /// Only where `has_bfloat16_dot()`.
  bfloat16,
  /// Rows of uint8, and weights of int8. Nothing saturates on any processor.
  int8,
};

constexpr DType row_dtype(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::int8) return DType::uint8;
  return arithmetic == Arithmetic::bfloat16 ? DType::bfloat16 : DType::float32;
}

constexpr DType weights_dtype(Arithmetic arithmetic) {
  constexpr DType dtypes[] = {DType::float32, DType::float16, DType::bfloat16, DType::bfloat16, DType::int8};
  return dtypes[static_cast<size_t>(arithmetic)];
}

/// The steps of the depth that one word of weights covers.
constexpr int64_t word_depth(Arithmetic arithmetic) { return 4 / size_of(weights_dtype(arithmetic)); }

/// The words of a row that meet one word of weights.
constexpr int64_t row_words(Arithmetic arithmetic) {
  return size_of(row_dtype(arithmetic)) / size_of(weights_dtype(arithmetic));
}

bool has_bfloat16_dot();

/// How many times faster than float32 this processor multiplies so.
double speedup(Arithmetic arithmetic);

}  // namespace actorflow
