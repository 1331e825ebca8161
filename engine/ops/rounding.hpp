#pragma once

#include "engine/graph/node.hpp"

namespace actorflow {

/// For a FakeQuantize or a RoundToBFloat16, the type through which it passes its floats.
inline std::optional<Form> rounding_of(const Node& node) {
  if (node.op == "RoundToBFloat16") return Form{DType::bfloat16};
  if (node.op != "FakeQuantize") return std::nullopt;
  return Form{.dtype = DType::uint8,
              .quantization = {static_cast<float>(node.attributes.real("scale")),
                               static_cast<int32_t>(node.attributes.integer("zero_point"))}};
}

/// Whether each element of a node's results is an element of its data inputs, so that rounding before it and
/// after it come to the same.
bool selects_elements(const Node& node);

/// How many of such a node's leading inputs are data.
size_t data_input_count(const Node& node);

}  // namespace actorflow
