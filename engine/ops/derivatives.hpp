#pragma once

#include "engine/ops/backward.hpp"
#include "engine/ops/operator.hpp"

// The vocabulary that gradient rules share.
namespace actorflow {

Operator with_gradient(Operator op, void (*rule)(Backward&));
/// One of the engine's own operators, which rules write.
Operator for_gradients(Operator op);

/// A function of one number, where it was applied: its input, its output and the gradient at that.
struct Point {
  Symbol x, y, g;
  const Attributes& attributes;
};
/// `chain` gives the gradient at the input. Whichever of `x` and `y` it uses is kept for the backward pass.
Operator with_derivative(Operator op, Symbol (*chain)(const Point&));

/// The rule for a result that is flat wherever it is smooth.
void no_gradient(Backward& b);

/// A node with no attributes.
template <class... Rest>
Symbol applied(const char* op, Symbol first, Rest... rest) {
  return first.composer->op(op, {first, rest...});
}

/// A scalar in the dtype of `x`.
Symbol number_like(Symbol x, double value);
Symbol zeros_like(Symbol x);
/// `x` where `test` is above zero, and zero elsewhere.
Symbol keep_where_positive(Symbol x, Symbol test);
/// 1 where the two are equal and 0 elsewhere, in their dtype.
Symbol matches(Symbol a, Symbol b);

/// The size of one axis, as a list of one element.
Symbol axis_size(Symbol x, int64_t axis);
/// Lists of sizes, end to end.
Symbol joined_sizes(const std::vector<Symbol>& lists);

}  // namespace actorflow
