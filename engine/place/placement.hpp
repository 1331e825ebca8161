// Tensor parallelism. In a round of negotiation before the one for kernels, the nodes of the forward graph
// agree on a sharding for every tensor. The graph is then rewritten to what one rank computes.
#pragma once

#include "engine/place/survey.hpp"
#include "engine/plan/plan.hpp"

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
  const Way* way(NodeId id, int32_t choice) const;

  int ranks() const { return ranks_; }

 private:
  struct Split {
    const Prospect* prospect;
    int64_t length;
  };
  std::vector<Split> splits(NodeId id) const;
  Candidate whole(NodeId id) const;
  Candidate shared(NodeId id, Split split) const;
  Cost idleness(NodeId id) const;
  void require_divisible() const;

  const Graph& graph_;
  int ranks_;
  Survey survey_;
};

/// What that round settled, for `explain` and for dumps.
struct Placement {
  int ranks = 1;
  /// The whole forward graph, and its nodes' agreement if there are several ranks.
  Plan round;
  /// By name: the tensors of a rank's forward graph that are not simply replicated.
  std::unordered_map<std::string, Sharding> shardings;

  Sharding sharding_of(const std::string& tensor) const;
};

/// Sets `Plan::placing`, if the options ask for tensor parallelism, and returns whether they do. If not, it
/// sets a `Plan::placement` in which all is replicated.
bool begin_placing(Plan& plan);

/// Once the nodes have agreed: rewrites the graph to one rank's own shapes, with the collectives that join it
/// to the others, and sets `Plan::placement`. Every rank runs the same graph.
void apply_placement(Plan& plan);

}  // namespace actorflow
