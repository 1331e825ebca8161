#pragma once

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {

/// An operator that the engine adds to graphs and runs itself.
inline Operator own(std::string name, Arity inputs, Arity outputs, std::function<void(Site&)> shapes,
                    Traits traits = {}) {
  return {.name = std::move(name),
          .inputs = inputs,
          .outputs = outputs,
          .kind = Kind::runtime,
          .traits = traits,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .shapes = std::move(shapes)};
}

/// The operator of a fused node, whose body defines what it computes.
inline Operator fused(std::string name) {
  return own(std::move(name), {0, Arity::any}, {0, Arity::any}, [](Site&) { fail("it has no subgraph"); });
}

}  // namespace actorflow
