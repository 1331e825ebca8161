#pragma once

#include <cstdint>

#include "engine/tensor/dtype.hpp"

// The optimisers' arithmetic, in PyTorch's order. An element's bits do not depend on where a run is cut.
namespace actorflow {

/// Consecutive float32 or float64 elements of a parameter, with their gradients and moments.
struct UpdateRun {
  DType dtype;
  int64_t count;
  void *parameter, *gradient, *first_moment, *second_moment;
};

/// The run's first moment is null where there is no momentum.
struct SgdStep {
  double factor, rate, weight_decay, momentum;
};
void update_run(const UpdateRun& run, const SgdStep& step);

struct AdamStep {
  double factor, beta1, beta2, epsilon;
  /// What weight decay leaves of a parameter.
  double kept;
  /// The learning rate over the first bias correction, and one over the root of the second.
  double rate, root_scale;
};
void update_run(const UpdateRun& run, const AdamStep& step);

/// Squares and sums in float64.
double sum_squares(const float* from, int64_t count);

}  // namespace actorflow
