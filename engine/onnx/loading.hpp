// Reads a model with all that a program may ask about it.
#pragma once

#include "engine/graph/graph.hpp"
#include "engine/onnx/model_info.hpp"
#include "engine/onnx/overrides.hpp"

namespace actorflow {

struct ImportedModel {
  Graph graph;
  ModelInfo info;
  /// The values of the initializers that have become inputs.
  std::map<std::string, Tensor> defaults;
};

ImportedModel import_model_file(const std::filesystem::path& path, const Overrides& overrides);
ImportedModel import_model_bytes(std::string_view bytes, const Overrides& overrides);

/// They fail only on what is no ONNX model at all.
ModelInfo inspect_onnx_file(const std::filesystem::path& path);
ModelInfo inspect_onnx_bytes(std::string_view bytes);

}  // namespace actorflow
