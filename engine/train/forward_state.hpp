// Tensors that a model changes as it runs forward, such as a moving teacher's weights.
//
// A file says so with an Assign whose first input is an initializer. In a job that is an Overwrite, which
// stores the new value once a step, when it is known that the step counts.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The initializers that a file's Assign nodes change.
std::set<ValueId> assigned_initializers(const Graph& graph);

/// Once those are parameters, turns their Assign nodes into Overwrite nodes.
void overwrite_assigned(Graph& graph);

std::vector<NodeId> overwrite_nodes(const Graph& graph);

/// Keeps in float32 all that computes a new value from weights alone, since fp16 or bf16 would round the
/// weights.
void pin_new_values(Graph& graph);

}  // namespace actorflow
