#pragma once

#include "engine/kernels/cpu/sliding.hpp"
#include "engine/kernels/epilogue.hpp"
#include "engine/kernels/matmul_node.hpp"

// Convolutions with one filter for each channel, on channels-last images.
namespace actorflow {

/// Requires one filter for each channel, and a window that has vector code.
bool require_depthwise(Query& query, const ImageConvolution& conv);
/// Whether the window is one of the usual few, which have the fastest code.
bool is_unrolled(const Window& window);

/// Computes line `index` of the result into `to`, from the input that `line` locates. `weights` holds taps by
/// channels.
void convolve_depthwise_line(const Sliding& sliding, int64_t index, WindowLine line, const StoredTile& to,
                             const float* weights, const RegisterEpilogue& finish, const Epilogue& epilogue);

}  // namespace actorflow
