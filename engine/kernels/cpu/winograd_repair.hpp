#pragma once

#include "engine/kernels/epilogue.hpp"
#include "engine/kernels/matmul_node.hpp"

namespace actorflow {

/// After Winograd's F(m x m, 3 x 3) has filled the call's result: sums again, directly, each output whose
/// error its own window does not bound. Which those are follows from the input alone.
void repair_winograd(const Call& call, const ImageConvolution& conv, int m, const Epilogue& epilogue);

}  // namespace actorflow
