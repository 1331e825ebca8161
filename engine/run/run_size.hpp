#pragma once

#include "engine/kernels/cost.hpp"

namespace actorflow {

/// What a run will take, as far as the shapes of its inputs tell.
struct RunSize {
  Cost cost = 0;
  /// Of the host's memory, for its tensors.
  int64_t bytes = 0;
  /// The most rows that it adds to a shared pass. 0 unless such passes would be a good part of its time.
  int64_t shared_rows = 0;
  /// Some sizes depend on data, and are not among the bytes.
  bool is_open = false;
};

}  // namespace actorflow
