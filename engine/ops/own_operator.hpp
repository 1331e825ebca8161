#pragma once

#include "engine/ops/operator.hpp"

namespace actorflow {

/// An operator that the engine adds to graphs and runs itself.
inline Operator own(std::string name, Arity inputs, Arity outputs, std::function<void(Site&)> shapes) {
  return {.name = std::move(name),
          .inputs = inputs,
          .outputs = outputs,
          .kind = Kind::runtime,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .shapes = std::move(shapes)};
}

}  // namespace actorflow
