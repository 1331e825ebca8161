#pragma once

#include <span>

#include "engine/mesh/parallel_layout.hpp"

namespace actorflow {

class SizedStage;

/// A pass's place among those of one micro-batch: forward through each of a stage's chunks, and then
/// backward.
inline int32_t index_of(MicroBatchPass pass, int32_t passes) {
  return pass.is_backward ? passes - 1 - pass.chunk : pass.chunk;
}

/// The bytes that one rank of a stage holds.
struct StageMemory {
  /// With constants, and with the fp16 or bf16 copies that the kernels read where precision is reduced.
  double weights = 0;
  double gradients = 0, optimizer = 0;
  /// How many values it trains.
  double parameters = 0;

  /// Of one micro-batch's activations: the most that a pass adds, and what it has added when it ends.
  struct Pass {
    double rise = 0, change = 0;
  };
  std::vector<Pass> passes;

  /// At their peak.
  double activations(std::span<const MicroBatchPass> schedule) const;
};

/// An activation lives from the node that writes it to the last that reads it, or a view of it.
StageMemory memory_of(const SizedStage& stage);

}  // namespace actorflow
