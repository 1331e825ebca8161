#pragma once

#include "engine/place/node_sharding.hpp"

namespace actorflow {

/// What a tensor has to do with the trained parameters.
enum class Origin : uint8_t {
  /// It has no gradient, as a mask has none.
  fixed,
  /// It follows from parameters, and from no input of the graph.
  weight,
  activation,
};

/// A strategy for a node, and the lengths of the runs in which it could be cut.
struct ShardingCandidate {
  Strategy strategy;
  /// Whether splitting this is what tensor parallelism is for: it is a matmul by a weight, or by head.
  bool is_wanted = false;
  /// Longest first.
  Integers lengths;
};

/// The splits of a graph that are worth negotiating, for any number of ranks. They are those that the
/// operators' rules connect to the weights of a matmul, so the batch and the sequence stay whole. A length
/// of run that one node needs, as a Split into Q, K and V does, is offered by all that share the axis.
class ShardingAnalysis {
 public:
  explicit ShardingAnalysis(const Graph& graph);

  const std::vector<ShardingCandidate>& candidates(NodeId id) const { return candidates_[id]; }
  Origin origin(ValueId id) const { return id == absent ? Origin::fixed : origins_[id]; }
  /// Whether a way cuts one of the node's inputs that is a weight.
  bool shards_weight(const Node& node, const Strategy& strategy) const;

 private:
  std::vector<Origin> origins_;
  std::vector<std::vector<ShardingCandidate>> candidates_;
};

}  // namespace actorflow
