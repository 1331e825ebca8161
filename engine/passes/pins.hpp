// Gives nodes the `fix_precision` that the options ask for. A key is a node's name or else a `NodePattern`,
// and reaches into fused nodes and subgraphs.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

bool picks_a_node(const Graph& graph, const std::string& key);

/// A pattern takes only the nodes that compute floats. A name goes before a regular expression, and that
/// before an operator. Fails on a key that pins nothing.
void pin_nodes(Graph& graph, const std::map<std::string, std::string>& pins);

}  // namespace actorflow
