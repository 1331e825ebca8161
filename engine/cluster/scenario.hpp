#pragma once

#include <filesystem>
#include <map>

namespace actorflow {

/// By rank, how many times as long as the others it takes to compute.
using Stragglers = std::map<int, double>;

/// What a step meets besides the cluster.
struct Scenario {
  Stragglers stragglers;
  /// If set, the step is written to this file as a trace in virtual time.
  std::filesystem::path trace;
  /// The linear layers but the head multiply in FP8. The precision must be fp16 or bf16.
  bool uses_fp8 = false;
};

}  // namespace actorflow
