// What a training step asks of devices and links, whichever cluster they are in.
#pragma once

#include <map>

#include "engine/cluster/collective_cost.hpp"
#include "engine/cluster/stage_work.hpp"
#include "engine/cluster/step_workload.hpp"

namespace actorflow {

class StepWork {
 public:
  /// `stages` are as `sketch_stages` gives them, and their open sizes are all in proportion to the batch.
  StepWork(std::span<const Graph> stages, const ParallelLayout& layout, const StepWorkload& workload);

  const ParallelLayout& layout() const { return layout_; }
  const StepWorkload& workload() const { return workload_; }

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
  StepWorkload workload_;
  int64_t micro_batch_ = 0;
  int32_t micro_batches_ = 0;
  std::map<int64_t, std::vector<StageWork>> by_samples_;
};

}  // namespace actorflow
