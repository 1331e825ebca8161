#pragma once

#include "engine/train/micro_batches.hpp"

namespace actorflow {

/// What is the same for every run of one step.
struct StepSettings {
  /// The gradient at the loss's sum, which is near that of the scaled mean.
  float seed;
  double learning_rate;
  uint64_t updates;
};

/// Makes the inputs of the stages' graphs.
class Feed {
 public:
  /// The graph before it was cut into stages.
  explicit Feed(Graph whole) : whole_(std::move(whole)) {}

  const Graph& whole() const { return whole_; }
  std::vector<Tensor> inputs(const Graph& stage, const MicroBatch& micro_batch, const StepSettings& settings);

 private:
  Tensor shape_input(const std::string& tensor, const std::vector<Tensor>& inputs);

  Graph whole_;
  /// By the shapes of the model's inputs, and then by value.
  std::map<std::vector<Shape>, std::vector<Facts>> facts_;
};

}  // namespace actorflow
