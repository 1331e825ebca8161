// Hashes by which processes find out whether they were given the same thing.
#pragma once

#include "engine/plan/plan.hpp"
#include "engine/train/step.hpp"

namespace actorflow {

uint64_t fingerprint(const Tensor& tensor);
uint64_t fingerprint(const std::vector<Batch>& parts);
uint64_t fingerprint(const Graph& graph, const TrainingState& start, const PlanOptions& options);
/// Of its kernels and their forms, which depend on the processor.
uint64_t fingerprint(const Plan& plan);

}  // namespace actorflow
