#pragma once

#include "engine/ops/draws.hpp"

namespace actorflow {

/// Multiplies the elements of the run by `scale` where the mask keeps them, and by zero elsewhere. The
/// pointers are those of the whole tensors.
void apply_mask(float* to, const float* from, MaskRun run, float scale);

/// Puts `filler` in a row wherever its flag equals `fills_if`, and scales the other elements.
void fill_where(float* row, const bool* flags, int64_t length, bool fills_if, float filler, float scale);

}  // namespace actorflow
