// What a training step asks of devices and links, whichever cluster they are in.
#pragma once

#include <map>

#include "engine/cluster/collective_cost.hpp"
#include "engine/cluster/stage_memory.hpp"
#include "engine/graph/graph.hpp"
#include "engine/mesh/parallel_layout.hpp"
#include "engine/options/model_options.hpp"

namespace actorflow {

/// Arithmetic, seen as so many matmuls.
struct Matmuls {
  double count = 0, rows = 0, columns = 0, depth = 0;

  double operations() const { return 2 * count * rows * columns * depth; }
};

struct Communication {
  /// A transfer goes to the second of the two `stages`.
  CollectiveKind kind = CollectiveKind::transfer;
  Group group = Group::data;
  /// Those that take part, where not all do.
  Integers stages;
};

struct NodeWork {
  std::string name, op, module;
  /// Through the device's memory, or for a communication the whole tensor's.
  double bytes = 0;
  std::vector<Matmuls> products;
  bool is_halved = false;
  /// What passes through its other operators, summed over them.
  double elements = 0;
  std::optional<Communication> communication;
  /// The places in the stage's list of the nodes whose results it reads.
  std::vector<int32_t> needs;

  double operations() const;
};

/// One rank's part in one micro-batch, and in the update.
struct StageWork {
  /// The forward pass, the backward pass and the update, without the nodes that touch no elements.
  std::vector<NodeWork> nodes;
  int32_t first_backward = 0, first_update = 0;
  StageMemory memory;
};

class StepWork {
 public:
  /// `stages` are as `sketch_stages` gives them, and their open sizes are all in proportion to the batch.
  StepWork(std::span<const Graph> stages, const ParallelLayout& layout, int64_t batch, Precision precision);

  const ParallelLayout& layout() const { return layout_; }
  int64_t batch() const { return batch_; }
  Precision precision() const { return precision_; }

  /// The samples of one copy of the model.
  int64_t share(int copy) const;
  /// Each copy runs so many micro-batches.
  int32_t micro_batches() const { return micro_batches_; }
  /// The size of a full one.
  int64_t micro_batch() const { return micro_batch_; }
  const StageWork& of(int stage, int64_t share, int32_t micro_batch) const;
  /// Of a full micro-batch.
  const StageWork& of(int stage) const { return of(stage, share(0), 0); }

 private:
  int64_t samples(int64_t share, int32_t micro_batch) const;

  ParallelLayout layout_;
  int64_t batch_, micro_batch_ = 0;
  int32_t micro_batches_ = 0;
  Precision precision_;
  std::map<int64_t, std::vector<StageWork>> by_samples_;
};

}  // namespace actorflow
