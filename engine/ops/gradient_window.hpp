#pragma once

#include "engine/ops/site.hpp"
#include "engine/ops/window.hpp"

// The gradient operators of convolutions and pools have their forward node's attributes.
namespace actorflow {

/// The window that the forward node slid over `image`. With no `kernel_shape`, it is the whole image.
Window window_over(const Operands& node, const Dims& image);

/// Fails unless input `port` fits the forward node's result, which has `channels`.
void check_result_gradient(const Site& site, size_t port, const Dims& image, Dim channels);

}  // namespace actorflow
