#pragma once

#include "engine/ops/backward.hpp"

namespace actorflow {

/// The gradient rule of a fused node with one output. It adds one fused node of operator `op`, with the same
/// attributes, whose body repeats the forward members and then differentiates them. That node takes the same
/// inputs and then the output's gradient. It gives the gradients of the first `always` inputs, and then of
/// the others that are wanted.
void differentiate_body(Backward& b, std::string op, size_t always);

}  // namespace actorflow
