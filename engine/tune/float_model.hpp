#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Whether the engine may replace a node by others as it infers shapes: it is a function, or of another
/// domain.
bool is_expanded(const Node& node);

/// Fails on a model that is quantised already, since its error against the float model cannot be known.
void require_float_model(const Graph& graph);

/// The graph with its facts inferred, and its constants and batch norms folded. It still has only the file's
/// operators: one that the engine would expand into others stays whole, so that other runtimes can read it.
Graph simplified(Graph graph);

}  // namespace actorflow
