#pragma once

#include "engine/ops/window.hpp"

namespace actorflow {

/// For each position of an average's window, one over the number of taps that count. Those past the padding
/// never do.
std::vector<double> averaging_weights(const Operands& node, const Window& window, const Shape& image);

}  // namespace actorflow
