// Tensor parallelism. In a round of negotiation before the one for kernels, the nodes of the forward graph
// agree on a sharding for every tensor. The graph is then rewritten to what one rank computes.
#pragma once

#include "engine/place/sharding_analysis.hpp"
#include "engine/plan/placement.hpp"

namespace actorflow {

/// The candidates that a graph's nodes bring to that round.
class PlacingRound {
 public:
  /// Fails, with the nearest numbers of ranks that work, if this one divides no weight or leaves heads whole.
  /// The graph must stay as it is while candidates are asked for.
  PlacingRound(const Graph& graph, int ranks);

  /// The first is to do all the work on every rank.
  Candidates candidates(NodeId id) const;
  /// The way behind one of them, or null for the first.
  const Strategy* strategy(NodeId id, int32_t choice) const;

  int ranks() const { return ranks_; }

 private:
  struct Split {
    const ShardingCandidate* candidate;
    int64_t length;
  };
  std::vector<Split> splits(NodeId id) const;
  Candidate whole(NodeId id) const;
  Candidate shared(NodeId id, Split split) const;
  Cost idleness(NodeId id) const;
  void require_divisible() const;

  const Graph& graph_;
  int ranks_;
  ShardingAnalysis analysis_;
};

/// The round to negotiate, if the options ask for tensor parallelism. If not, it returns null and sets a
/// `Plan::placement` in which all is replicated.
std::unique_ptr<const PlacingRound> begin_placing(Plan& plan);

/// Once the nodes have agreed: rewrites the graph to one rank's own shapes, with the collectives that join it
/// to the others, and sets `Plan::placement`. Every rank runs the same graph.
void apply_placement(Plan& plan, const PlacingRound& round);

}  // namespace actorflow
