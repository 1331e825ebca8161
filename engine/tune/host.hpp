#pragma once

#include "engine/plan/plan.hpp"
#include "engine/tune/samples.hpp"

namespace actorflow {

/// What tuning needs from the actors.
struct TuningHost {
  /// Takes one sample's inputs to its outputs.
  using Runner = std::function<Sample(const Sample&)>;

  std::function<Runner(Graph)> load;
  /// As far as the nodes' agreement on kernels.
  std::function<std::shared_ptr<const Plan>(Graph)> plan;
  std::function<Choices(const Graph&, CandidateTable)> negotiate;
  /// Takes a line of progress.
  std::function<void(std::string_view)> note;
};

}  // namespace actorflow
