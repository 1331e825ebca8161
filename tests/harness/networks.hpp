// Tiny networks to train, in the forms that exporters write.
#pragma once

#include "actors/job.hpp"

namespace actorflow::test {

/// A decoder with a tied head, from `tokens` of an open batch and length.
struct Transformer {
  enum Projection : uint8_t { merged_split, merged_slices, merged_reshape, separate };
  enum Linear : uint8_t { matmul, transposed_weight, flattened_gemm };
  enum Mixing : uint8_t { products, flattened_heads, einsum, attention_operator };

  Projection projection = merged_split;
  Linear linear = matmul;
  Mixing mixing = products;
  int64_t layers = 2, heads = 4, key_heads = heads, vocabulary = 24;
  bool is_gated = false;
  float dropout = 0;

  static constexpr int64_t head_size = 4;
  TrainingModel model() const;
  Batch batch(int64_t samples, int64_t length = 5, uint64_t seed = 0) const;
};

/// From `x`, through layers `0`, `1` and so on, to logits.
struct Mlp {
  Integers widths{6, 16, 12, 8, 5};
  float dropout = 0;

  TrainingModel model() const;
  Batch batch(int64_t samples, uint64_t seed = 0) const;
};

/// First values for the weights of a graph that has none.
NamedTensors fresh_weights(const Graph& graph);

/// Options that move the weights far enough for a wrong gradient to show in the next loss.
TrainOptions brisk(const ParallelLayout& layout = {});

/// A job on two threads, from the model's own weights unless it is given a state.
std::unique_ptr<Job> job_for(const TrainingModel& model, const TrainOptions& options,
                             const TrainingState* start = nullptr);

/// Takes the steps on a single rank and under a layout, and wants the same losses, norms and state.
class LayoutCheck {
 public:
  LayoutCheck(TrainingModel model, std::vector<std::vector<Batch>> steps, TrainOptions options = brisk());
  /// Returns the job, for further checks.
  std::unique_ptr<Job> operator()(const ParallelLayout& layout) const;

 private:
  TrainingModel model_;
  std::vector<std::vector<Batch>> steps_;
  TrainOptions options_;
  std::vector<StepReport> reports_;
  TrainingState state_;
};

}  // namespace actorflow::test
