#include "engine/cluster/prediction.hpp"

#include <algorithm>
#include <cmath>

#include "engine/cluster/kernel_time.hpp"
#include "engine/cluster/virtual_trace.hpp"

namespace actorflow {
namespace {

constexpr double ms_per_us = 1e-3;
// Sums of the same times in different orders differ by about this part of them.
constexpr double rounding = 1e-9;

int64_t whole(double bytes) { return std::llround(std::min(bytes, 1e18)); }

StagePrediction stage_memory(const StepWork& work, int stage) {
  const StageMemory& memory = work.of(stage).memory;
  const ParallelLayout& layout = work.layout();
  const auto schedule =
      one_forward_one_backward(stage, layout.pipeline, work.micro_batches(), layout.interleave);
  return {0, whole(memory.weights), whole(memory.gradients), whole(memory.optimizer),
          whole(memory.activations(schedule))};
}

// What the passes of one copy of the model would take at the device's peak rate.
double ideal_us(const StepWork& work, const KernelTimer& kernels) {
  double total = 0;
  for (int stage = 0; stage < work.layout().pipeline; ++stage) {
    for (const NodeWork& node : std::span(work.of(stage).nodes).first(work.of(stage).first_update()))
      total += kernels.ideal_us(node);
  }
  return total * work.layout().tensor * work.layout().context;
}

}  // namespace

int64_t Prediction::peak_memory_bytes() const {
  int64_t peak = 0;
  for (const StagePrediction& stage : stages) peak = std::max(peak, stage.peak_memory_bytes());
  return peak;
}

Prediction predict(const StepWork& work, const Cluster& cluster, const Scenario& scenario) {
  cluster.validate();
  const VirtualStep step(work, cluster, scenario);
  const VirtualStep unhindered(work, cluster, scenario, LinkTime::instant);
  if (!scenario.trace.empty()) write_virtual_trace(scenario.trace, step);

  const ParallelLayout& layout = work.layout();
  const Stack& stack = cluster.stack_or_default();
  Prediction result{.layout = layout,
                    .batch = work.workload().batch,
                    .micro_batches = work.micro_batches(),
                    .sequence = work.workload().sequence,
                    .simulated_ranks = static_cast<int>(step.ranks().size()),
                    .step_ms = step.timeline().length * ms_per_us,
                    .memory_bytes = cluster.memory_bytes(),
                    .cluster_checked = cluster.checked,
                    .stack_checked = stack.checked};
  result.layout.micro_batch = work.micro_batch();
  result.layout.devices_per_host = Hosts(cluster, layout.ranks, layout.devices_per_host).devices_per_host();
  for (int stage = 0; stage < layout.pipeline; ++stage) result.stages.push_back(stage_memory(work, stage));
  result.overhead_bytes = whole(stack.overhead_bytes(static_cast<double>(result.peak_memory_bytes())));

  for (const auto& rank : unhindered.ranks()) {
    const double part = rank.busy_us * ms_per_us * rank.count / layout.ranks;
    result.compute_ms += part;
    result.stages[rank.stage].compute_ms += part * layout.pipeline;
  }
  for (const auto& rank : step.ranks())
    result.communication_ms += rank.communication_us * ms_per_us * rank.count / layout.ranks;
  const auto gap = [&](double longer, double shorter) {
    return longer - shorter > rounding * longer ? longer - shorter : 0;
  };
  // In a pipeline a rank also waits for the others' communication, which is a part of the bubble.
  result.exposed_communication_ms =
      std::min(result.communication_ms, gap(result.step_ms, unhindered.timeline().length * ms_per_us));
  result.bubble_ms = gap(result.step_ms - result.exposed_communication_ms, result.compute_ms);

  const double full_micro_batches =
      static_cast<double>(work.workload().batch) / static_cast<double>(work.micro_batch());
  result.utilisation = full_micro_batches * ideal_us(work, KernelTimer(cluster, scenario.uses_fp8)) /
                       (layout.ranks * step.timeline().length);
  return result;
}

}  // namespace actorflow
