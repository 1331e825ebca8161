#pragma once

#include <numeric>

#include "engine/ops/composer.hpp"

// Formulas on tensors whose axes are the batch, the channels, and then space.
namespace actorflow {

/// All axes but that of the channels.
inline Integers axes_across_channels(Symbol x) {
  Integers axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  axes[0] = 0;
  return axes;
}

inline Symbol sum_by_channel(Symbol x) { return x.composer->sum(x, axes_across_channels(x)); }

}  // namespace actorflow
