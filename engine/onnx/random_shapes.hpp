#pragma once

#include "engine/onnx/model_info.hpp"

namespace actorflow {

/// Chooses the open sizes of the inputs that have no shape in `given`, so that the inputs fit together.
/// Returns the shape of every input whose rank is known.
std::map<std::string, Shape> agreeing_shapes(const std::vector<DeclaredPort>& inputs,
                                             std::map<std::string, Shape> given);

}  // namespace actorflow
