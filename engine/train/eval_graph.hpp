// A module may compute anything else in eval mode, so `from_torch` exports that mode too.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The key of a file's metadata that holds its eval graph: an ONNX model in base64. It stores no weights, and
/// takes them as further inputs that are named after the file's initializers.
inline const std::string eval_graph_key = "actorflow.eval_graph";

/// The eval graph that `model` carries, sharing the constants and the other metadata of `model`.
Graph eval_graph_of(const Graph& model);

}  // namespace actorflow
