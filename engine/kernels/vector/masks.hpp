#pragma once

#include "engine/ops/draws.hpp"

namespace actorflow {

/// Multiplies the elements of the run by `scale` where the mask keeps them, and by zero elsewhere. The
/// pointers are those of the whole tensors.
void apply_mask(float* to, const float* from, MaskRun run, float scale);

}  // namespace actorflow
