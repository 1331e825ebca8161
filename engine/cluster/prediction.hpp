#pragma once

#include <vector>

#include "engine/cluster/cluster.hpp"
#include "engine/cluster/scenario.hpp"
#include "engine/mesh/parallel_layout.hpp"

namespace actorflow {

class StepWork;

/// One rank of a pipeline stage.
struct StagePrediction {
  double compute_ms = 0;
  /// At its peak of memory, which is their sum.
  int64_t weight_bytes = 0, gradient_bytes = 0, optimizer_bytes = 0, activation_bytes = 0;

  int64_t peak_memory_bytes() const {
    return weight_bytes + gradient_bytes + optimizer_bytes + activation_bytes;
  }
};

/// One training step on a cluster. Its parts are means over the ranks.
struct Prediction {
  /// With the micro-batch and the devices per host filled in.
  ParallelLayout layout;
  int64_t batch = 0, micro_batches = 0;
  /// The tokens of one sample, or 0 for a model that takes none.
  int64_t sequence = 0;
  /// How many ranks had times of their own.
  int simulated_ranks = 0;

  /// The sum of the next three.
  double step_ms = 0;
  /// With the time for which the device waits for its host.
  double compute_ms = 0;
  /// What the step would gain if communication took no time, up to a rank's own communication.
  double exposed_communication_ms = 0;
  /// The rest: the wait for other ranks, and for their communication.
  double bubble_ms = 0;
  /// Hidden or not.
  double communication_ms = 0;
  /// The part of the devices' peak rate that the step's arithmetic uses, recomputation included.
  double utilisation = 0;

  std::vector<StagePrediction> stages;
  /// What a device has.
  int64_t memory_bytes = 0;
  /// What the allocator and the framework hold beyond the tensors, on the rank that needs the most.
  int64_t overhead_bytes = 0;

  /// What each was checked against. Empty for one that was not.
  std::string cluster_checked, stack_checked;

  /// Of the tensors of the rank that needs the most.
  int64_t peak_memory_bytes() const;
  int64_t headroom_bytes() const { return memory_bytes - peak_memory_bytes() - overhead_bytes; }
  bool fits() const { return headroom_bytes() >= 0; }
  double samples_per_second() const { return static_cast<double>(batch) * 1e3 / step_ms; }
  double tokens_per_second_per_gpu() const {
    return samples_per_second() * static_cast<double>(sequence) / layout.ranks;
  }
};

Prediction predict(const StepWork& work, const Cluster& cluster, const Scenario& scenario = {});

/// A sentence on what a cluster or a stack was checked against.
std::string check_text(std::string_view file, const std::string& checked);
/// A report to read.
std::string format_as(const Prediction& prediction);
/// A table with a line for each, of which there must be one at least.
std::string ranking(const std::vector<Prediction>& predictions);
std::string to_json(const Prediction& prediction);

}  // namespace actorflow
