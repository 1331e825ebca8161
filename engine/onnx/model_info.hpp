#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/tensor/shape.hpp"

namespace actorflow {

/// An input or an output, as its file declares it.
struct DeclaredPort {
  std::string name;
  /// As ONNX spells it: `tensor(float)`, or `seq(map(int64,tensor(float)))`.
  std::string type;
  /// An open size is negative. Absent where not even the rank is known, and for what is not a tensor.
  std::optional<Shape> shape;
  /// One for each axis, such as `batch_size`, and empty where the axis has none.
  std::vector<std::string> size_names;
};

/// What an ONNX file says about its model.
struct ModelInfo {
  std::string graph_name, producer_name, producer_version, domain, description, graph_description;
  std::optional<int64_t> model_version;
  int64_t ir_version = 0;
  /// By domain, of which the default is `ai.onnx`.
  std::map<std::string, int64_t> opsets;
  /// The file's `metadata_props`.
  std::map<std::string, std::string> metadata;

  std::vector<DeclaredPort> inputs, outputs;
  /// The initializers that the file also lists as inputs, which is how ONNX gives an input a default.
  std::vector<DeclaredPort> overridable_initializers;
  /// The names of all the main graph's initializers.
  std::vector<std::string> initializers;

  /// How many nodes have each operator, in subgraphs and functions too. One of another domain reads
  /// `domain::Name`.
  std::map<std::string, int64_t> operators;
  /// The elements of all initializers and Constant nodes, and their bytes, external data included.
  int64_t parameters = 0, weight_bytes = 0;
  /// Why the engine cannot read the model, such as the operators that it lacks. Empty if it can.
  std::string problem;

  std::string table() const;
  std::string json() const;
};

}  // namespace actorflow
