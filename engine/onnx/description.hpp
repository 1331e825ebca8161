// Fills in a `ModelInfo`.
#pragma once

#include "engine/graph/graph.hpp"
#include "engine/onnx/model_info.hpp"

namespace onnx {
class ModelProto;
}

namespace actorflow {

/// It takes any model, whatever operators and types it has.
ModelInfo describe_model(const onnx::ModelProto& model);
/// For a graph that had no file. Its inputs and outputs come from `with_planned_shapes`.
ModelInfo describe_graph(const Graph& graph);

/// Adds what planning has found: the sizes that are fixed, and the outputs' sizes that equal an input's.
ModelInfo with_planned_shapes(ModelInfo info, const Graph& planned);

}  // namespace actorflow
