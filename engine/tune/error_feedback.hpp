// Rounds weights so that a layer's results change least, as GPTQ does.
//
// Rounding each weight to its nearest level is far from the best, because a layer's inputs are correlated and
// have a mean, so the errors add up. Here each weight makes up for what those before it did to the results on
// real inputs.
#pragma once

#include "engine/ops/gemm.hpp"

namespace actorflow {

inline constexpr float largest_level = 127;

/// A layer, or one group of a convolution, which computes `inputs` times `weights`.
struct LayerRounding {
  /// With no rows, each weight goes to its nearest level.
  int64_t rows, depth, channels;
  Matrix<const float> inputs, weights;
  /// The step between levels, by block of the depth and by channel.
  Matrix<const float> scales;
  int64_t block_size;
  /// Laid out as the weights are.
  Matrix<int8_t> levels;
};

void round_with_feedback(const LayerRounding& layer);

}  // namespace actorflow
