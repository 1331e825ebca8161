#pragma once

#include "engine/ops/gemm.hpp"

namespace actorflow {

/// Rounds a factor of float32 to the words of `Arithmetic::bfloat16`. Both matrices have the depth as their
/// rows, so `to` gets half as many, and an odd depth ends with a zero. Either may be transposed.
void round_to_words(Matrix<float> to, Matrix<const float> from, int64_t depth, int64_t columns);

}  // namespace actorflow
