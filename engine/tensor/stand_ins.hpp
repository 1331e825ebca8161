// NPY files and DLPack hold only plain tensors of the common dtypes, so those stand in for the other values.
#pragma once

#include <map>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Makes the input `name` of its stand-ins, if it has them:
/// - int8 or uint8 for a narrower integer, and float32 for a float of 8 or 4 bits. Fails if it cannot hold
/// them.
/// - The tensors that `parts_of` gives for a container: `NAME.0` and so on, or `NAME.keys` and `NAME.values`.
void resolve_stand_ins(std::map<std::string, Tensor>& inputs, const std::string& name, DType dtype);

}  // namespace actorflow
