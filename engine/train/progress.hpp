#pragma once

#include "engine/options/plan_options.hpp"
#include "engine/train/feed.hpp"

namespace actorflow {

/// The counters of a `TrainingState`, and the rules by which a step moves them.
class Progress {
 public:
  Progress(const TrainingState& start, const PlanOptions& options);

  /// With no tensors.
  const TrainingState& state() const { return state_; }
  /// For the next step, on these parts of a global batch with so many samples.
  StepSettings settings(const std::vector<Batch>& parts, int64_t samples, double learning_rate) const;
  /// Takes the outputs of any rank's last run. Fails, and stays where it is, if the loss is not finite, or
  /// the gradient is not at any loss scale.
  StepReport advance(const std::vector<Tensor>& outputs, double learning_rate);

 private:
  PlanOptions options_;
  TrainingState state_;
};

}  // namespace actorflow
