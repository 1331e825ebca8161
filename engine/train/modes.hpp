// The operators that act one way in training and another in inference.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The BatchNormalization nodes whose running statistics are stored, and not computed by the graph.
std::vector<NodeId> batch_norm_nodes(const Graph& graph);

bool uses_batch_statistics(const Node& batch_norm);
void use_batch_statistics(Graph& graph, NodeId batch_norm);
void use_running_statistics(Graph& graph, NodeId batch_norm);

/// Switches off dropout and batch statistics, and removes what only steers gradients.
void use_inference_mode(Graph& graph);

}  // namespace actorflow
