#pragma once

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Outside the engine any nonzero byte is true, and kernels count on 1. Returns the tensor itself, unless it
/// is on the host and has such bools: then a copy with 1 in their place.
Tensor with_canonical_bools(Tensor tensor);

}  // namespace actorflow
