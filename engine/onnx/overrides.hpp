#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "engine/tensor/tensor.hpp"

namespace onnx {
class GraphProto;
}

namespace actorflow {

/// Changes to the initializers of a model's main graph, which are made as its file is read.
struct Overrides {
  /// Values in place of the file's, with the same dtypes and shapes. They are copied, and are constants.
  std::map<std::string, Tensor> initializers;
  /// Initializers that become inputs. A run that does not give one gets the initializer's value.
  std::set<std::string> overridable;
};

/// Returns the values of the initializers that have become inputs. Fails on a name that is no initializer's.
std::map<std::string, Tensor> apply_overrides(onnx::GraphProto& graph, const Overrides& overrides,
                                              const std::filesystem::path& model_path);

}  // namespace actorflow
