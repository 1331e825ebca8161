#pragma once

#include "engine/cluster/node_work.hpp"
#include "engine/cluster/stage_memory.hpp"

namespace actorflow {

/// One rank's part in one micro-batch, and in the update.
struct StageWork {
  /// The passes and then the update, without the nodes that touch no elements.
  std::vector<NodeWork> nodes;
  /// The place of each pass's first node, and last that of the update's.
  std::vector<int32_t> pass_starts;
  StageMemory memory;

  int32_t passes() const { return static_cast<int32_t>(pass_starts.size()) - 1; }
  int32_t first_update() const { return pass_starts.back(); }
};

/// With `repeats_layer_ends`, the backward pass also repeats what follows the recomputed nodes in their
/// layers.
StageWork work_of(const SizedStage& stage, bool repeats_layer_ends);

}  // namespace actorflow
