#pragma once

#include "engine/kernels/epilogue.hpp"
#include "engine/kernels/matmul_node.hpp"

// Winograd's F(m x m, 3 x 3) on channels-last images. The weights lie as vectors of filters, channels, taps
// and lanes.
namespace actorflow {

/// Requires a dense 3x3 window with stride 1, over at least a vector of channels.
bool require_winograd(Query& query, const Window& window, int64_t groups, int64_t channels);
double winograd_ns(const ImageConvolution& conv, int m);
/// It declines shapes that the epilogue does not fit.
Launch bind_winograd(const Site& site, int m, const std::shared_ptr<const Epilogue>& epilogue);

}  // namespace actorflow
