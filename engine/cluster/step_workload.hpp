#pragma once

#include "engine/cluster/stack.hpp"
#include "engine/options/model_options.hpp"

namespace actorflow {

/// What a step's work depends on besides its plan.
struct StepWorkload {
  /// The global batch.
  int64_t batch = 0;
  /// The tokens of one sample, or 0 for a model that takes none.
  int64_t sequence = 0;
  int64_t layers = 1;
  Precision precision = Precision::keep;
  Stack::Methods methods;
};

}  // namespace actorflow
