// Rewrites a forward graph to what one rank computes, one axis of the device mesh after another: context,
// tensor and expert. For tensor parallelism the nodes agree on a sharding for every tensor, in a round of
// negotiation before the one for kernels.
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
  /// What the nodes' choices among them mean. Under sequence parallelism, those that chose the first split
  /// the tokens if they can.
  NodeShardings shardings(const Choices& choices, bool is_sequence_parallel) const;
  int ranks() const { return ranks_; }

 private:
  struct Split {
    const ShardingCandidate* candidate;
    int64_t length;
  };
  std::vector<Split> splits(NodeId id) const;
  Candidate whole(NodeId id) const;
  Candidate shared(NodeId id, Split split) const;
  /// Where ranks do different work on an input that they all have, its gradient is a partial sum.
  NodeSharding fanned_out(const Node& node, NodeSharding sharding) const;
  Cost idleness(NodeId id) const;
  void require_divisible() const;

  const Graph& graph_;
  int ranks_;
  ShardingAnalysis analysis_;
};

/// Splits the context, and returns the round to negotiate. Without tensor parallelism there is none, and it
/// does what is left of the placing too.
std::unique_ptr<const PlacingRound> begin_placing(Plan& plan);

/// Once the nodes have agreed: rewrites the graph to one rank's own shapes, with the collectives that join it
/// to the others, and sets `Plan::placement`. Every rank runs the same graph.
void apply_placement(Plan& plan, const PlacingRound& round);

}  // namespace actorflow
