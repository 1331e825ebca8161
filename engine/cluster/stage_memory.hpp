#pragma once

namespace actorflow {

class SizedStage;

/// The bytes that one rank of a stage holds.
struct StageMemory {
  /// With constants, and with the fp16 or bf16 copies that the kernels read where precision is reduced.
  double weights = 0;
  double gradients = 0, optimizer = 0;
  /// Of one micro-batch: what it keeps between its two passes, and the most that it ever needs.
  double kept = 0, working = 0;

  double activations(int micro_batches_in_flight) const {
    return working + kept * (micro_batches_in_flight - 1);
  }
};

/// An activation lives from the node that writes it to the last that reads it, or a view of it.
StageMemory memory_of(const SizedStage& stage);

}  // namespace actorflow
