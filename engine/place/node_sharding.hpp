// How the ranks along one axis of the device mesh share each node, and the rewriting of a graph to what one
// of them computes.
#pragma once

#include <unordered_map>

#include "engine/mesh/parallel_layout.hpp"
#include "engine/ops/placing.hpp"

namespace actorflow {

/// The tensor at a cut's port.
inline ValueId value_at(const Node& node, ShardedAxis sharded) {
  return (sharded.is_output ? node.outputs : node.inputs)[sharded.port];
}

/// What a node's operator offers, whatever the sizes. `weights` is as for `Placing`.
std::vector<Strategy> strategies_of(const Graph& graph, NodeId id, std::vector<bool> weights,
                                    bool splits_tokens);

struct NodeSharding {
  /// Every rank does all of the work.
  explicit NodeSharding(const Node& node) : inputs(node.inputs.size()), outputs(node.outputs.size()) {}
  /// The strategy's axes are cut into runs of `length`, which they must allow. Its other inputs are
  /// replicated.
  NodeSharding(const Graph& graph, const Node& node, const Strategy& strategy, int64_t length);

  std::vector<Sharding> inputs, outputs;
  std::optional<Strategy> strategy;
};

using NodeShardings = std::map<NodeId, NodeSharding>;

/// Rewrites a graph to one rank's own shapes, with the collectives that join it to the others of a group.
/// Returns the tensors that are then not simply replicated, by name.
std::unordered_map<std::string, Sharding> apply_shardings(Graph& graph, const NodeShardings& shardings,
                                                          const ParallelLayout& layout, Group group);

}  // namespace actorflow
