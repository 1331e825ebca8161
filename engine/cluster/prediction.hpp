#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "engine/cluster/cluster.hpp"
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
  /// How many ranks had times of their own.
  int simulated_ranks = 0;

  /// The sum of the next three.
  double step_ms = 0;
  /// With the time for which the device waits for its host.
  double compute_ms = 0;
  /// What the step would gain if communication took no time.
  double exposed_communication_ms = 0;
  /// The wait for other ranks that would be left then.
  double bubble_ms = 0;
  /// Hidden or not.
  double communication_ms = 0;
  /// The part of the devices' peak rate that the step's arithmetic uses, recomputation included.
  double utilisation = 0;

  std::vector<StagePrediction> stages;
  /// What a device has.
  int64_t memory_bytes = 0;

  /// Of the rank that needs the most.
  int64_t peak_memory_bytes() const;
  bool fits() const { return peak_memory_bytes() <= memory_bytes; }
  double samples_per_second() const { return static_cast<double>(batch) * 1e3 / step_ms; }
};

/// What a step meets besides the cluster.
struct Scenario {
  /// By rank, how many times as long as the others it takes to compute.
  std::map<int, double> stragglers;
  /// If set, the step is written to this file as a trace in virtual time.
  std::filesystem::path trace;
};

Prediction predict(const StepWork& work, const Cluster& cluster, const Scenario& scenario = {});

/// A report to read.
std::string format_as(const Prediction& prediction);
/// A table with a line for each.
std::string ranking(const std::vector<Prediction>& predictions);
std::string to_json(const Prediction& prediction);

}  // namespace actorflow
