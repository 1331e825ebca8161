// The first half of a search: which layouts may fit and be fast, by their estimates.
#pragma once

#include <array>

#include "engine/cluster/layout_estimate.hpp"
#include "engine/cluster/layout_search.hpp"

namespace actorflow {

struct LayoutCandidate {
  ParallelLayout layout;
  StepEstimate estimate;

  /// The sizes of its device mesh.
  std::array<int, 4> mesh() const { return {layout.tensor, layout.context, layout.experts, layout.pipeline}; }
};

struct LayoutCandidates {
  /// The fastest first.
  std::vector<LayoutCandidate> list;
  size_t plans = 0;
  /// The first cause for which the model refused a layout, if it refused them all.
  std::string refusal;
};

/// Has all that may be among the best `count` meshes.
LayoutCandidates find_candidates(const LayoutSearch& search, const Cluster& cluster, size_t count);

}  // namespace actorflow
