#include "engine/cluster/step_work.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/cluster/sized_stage.hpp"

namespace actorflow {
namespace {

constexpr int64_t max_passes = 1 << 21;

}  // namespace

StepWork::StepWork(std::span<const Graph> stages, const ParallelLayout& layout, const StepWorkload& workload)
    : layout_(layout), workload_(workload) {
  micro_batch_ =
      layout.micro_batch > 0 ? std::min(layout.micro_batch, share(0)) : divide_up(share(0), layout.pipeline);
  const int64_t count = layout.in_whole_rounds(divide_up(share(0), micro_batch_));
  check(count <= max_passes / layout.pipeline / layout.interleave,
        "{} micro-batches on each of {} stages are too many to simulate", count, layout.pipeline);
  micro_batches_ = static_cast<int32_t>(count);
  const bool repeats_layer_ends = layout.recompute && workload.methods.recomputes_whole_layers;
  for (int64_t own : {share(0), share(layout.data() - 1)}) {
    for (int64_t index : {int64_t{0}, std::min(own / micro_batch_, count - 1), count - 1}) {
      const auto [entry, is_new] = by_samples_.try_emplace(samples(own, static_cast<int32_t>(index)));
      if (!is_new) continue;
      for (const Graph& stage : stages) {
        entry->second.push_back(work_of(SizedStage(stage, entry->first, workload.precision, workload.methods),
                                        repeats_layer_ends));
      }
    }
  }
}

int64_t StepWork::share(int copy) const {
  return workload_.batch / layout_.data() + (copy < workload_.batch % layout_.data() ? 1 : 0);
}

// A micro-batch with no samples runs a dummy.
int64_t StepWork::samples(int64_t share, int32_t micro_batch) const {
  return std::clamp<int64_t>(share - micro_batch * micro_batch_, 1, micro_batch_);
}

const StageWork& StepWork::of(int stage, int64_t share, int32_t micro_batch) const {
  return by_samples_.at(samples(share, micro_batch))[stage];
}

}  // namespace actorflow
