#include "engine/ops/derivatives.hpp"

#include <algorithm>

#include "engine/tensor/cast.hpp"

namespace actorflow {

Operator with_gradient(Operator op, void (*rule)(Backward&)) {
  op.gradient = rule;
  return op;
}

Operator for_gradients(Operator op) {
  op.in_onnx = false;
  return op;
}

Operator with_derivative(Operator op, Symbol (*chain)(const Point&)) {
  op.gradient = [chain](Backward& b) {
    b.give(0, chain({b.input(0), b.output(), b.gradient(), b.attributes()}));
  };
  return op;
}

void no_gradient(Backward& b) {
  for (size_t port = 0; port < b.site().input_count(); ++port) b.give_nothing(port);
}

Symbol number_like(Symbol x, double value) { return x.composer->scalar(value, x.dtype()); }

Symbol zeros_like(Symbol x) { return applied("Expand", number_like(x, 0), x.composer->shape_of(x)); }

Symbol keep_where_positive(Symbol x, Symbol test) { return applied("KeepWherePositive", x, test); }

Symbol matches(Symbol a, Symbol b) { return a.composer->cast(applied("Equal", a, b), a.dtype()); }

Symbol axis_size(Symbol x, int64_t axis) {
  Composer& composer = *x.composer;
  const Dim size = x.dims()[axis];
  if (size.is_fixed()) return composer.integers({size.size()});
  return applied("Gather", composer.shape_of(x), composer.integers({axis}));
}

Symbol joined_sizes(const std::vector<Symbol>& lists) {
  Composer& composer = *lists.at(0).composer;
  Integers sizes;
  for (Symbol list : lists) {
    if (!list.facts().is_constant()) return composer.op("Concat", lists, {{"axis", 0}});
    std::ranges::copy(to_integers(list.facts().value), std::back_inserter(sizes));
  }
  return composer.integers(sizes);
}

}  // namespace actorflow
