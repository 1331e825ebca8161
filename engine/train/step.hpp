#pragma once

#include "engine/mesh/parameters.hpp"

namespace actorflow {

/// Arrays by the names of the model's inputs, and `labels`. All have the samples along axis 0.
using Batch = NamedTensors;
inline constexpr std::string_view labels_name = "labels";

/// What one global step did. It is the same on every rank.
struct StepReport {
  uint64_t step = 0;
  /// The mean over the global batch, before the update.
  double loss = 0;
  double learning_rate = 0;
  /// Before clipping. Only where clipping or loss scaling needs it.
  std::optional<double> gradient_norm;
  double loss_scale = 1;
  /// The weights were left alone: the scaled gradients overflowed, or no label counted and the loss is 0.
  bool is_skipped = false;
  /// How long it would have taken, where the trainer was given a cluster.
  std::optional<double> virtual_ms;
};

}  // namespace actorflow
