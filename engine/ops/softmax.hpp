#pragma once

#include "engine/ops/composer.hpp"
#include "engine/ops/operands.hpp"

namespace actorflow {

/// For Softmax, LogSoftmax and Hardmax, input 0 with the elements that compete on the middle axis. Sizes are
/// nominal where they are symbolic.
AxisSplit softmax_split(const Operands& node);

/// The gradient at a softmax's input, from its output and the gradient there.
Symbol through_softmax(Symbol weights, Symbol gradient, const Integers& axes);

}  // namespace actorflow
