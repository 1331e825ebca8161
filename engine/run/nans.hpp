#pragma once

#include "engine/plan/plan.hpp"

// Where two NaNs meet, the processor keeps the sign and payload of one. Which one differs between the
// variants of a loop, and so with how threads cut the work. Rather than slow every kernel, the engine puts
// one NaN in the place of all those whose bits can be seen.
namespace actorflow {

/// By node: whether it computes values that reach an output, a variable or a BitCast with their bits intact.
std::vector<bool> nodes_with_visible_bits(const Plan& plan);

/// Makes each NaN of a host tensor the positive quiet one, in place.
void canonicalize_nans(const Tensor& tensor);

}  // namespace actorflow
