#pragma once

#include <cstdint>

/// The inputs of the operators SGD and AdamW.
namespace actorflow::optimizer {

enum Input : uint8_t {
  parameter,
  gradient,
  /// A float32 that multiplies the gradient. Where it is not finite, the node changes nothing.
  factor,
  /// A float64.
  learning_rate,
  /// An int64: how many updates came before.
  updates,
  /// SGD's momentum buffer, if it has momentum, or AdamW's `exp_avg`.
  first_moment,
  /// AdamW's `exp_avg_sq`.
  second_moment,
};

}  // namespace actorflow::optimizer
