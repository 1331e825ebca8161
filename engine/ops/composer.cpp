#include "engine/ops/composer.hpp"

#include "engine/check.hpp"
#include "engine/ops/inference.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

Symbol like(Symbol x, double value) { return x.composer->scalar(value, x.dtype()); }

}  // namespace

const Facts& Symbol::facts() const { return composer->graph().value(id).facts; }

const Dims& Symbol::dims() const {
  check<Unsupported>(facts().dims.has_value(), "the rank of '{}' is not known before the run",
                     composer->graph().value(id).name);
  return *facts().dims;
}

Symbol Composer::op(std::string op, const std::vector<Symbol>& inputs, Attributes attributes) {
  return op_with_outputs(1, std::move(op), inputs, std::move(attributes))[0];
}

std::vector<Symbol> Composer::op_with_outputs(size_t count, std::string op, const std::vector<Symbol>& inputs,
                                              Attributes attributes) {
  Node node{.name = fmt::format("{}/{}", scope_, op),
            .op = std::move(op),
            .attributes = std::move(attributes),
            .forward = forward_};
  for (Symbol input : inputs) node.inputs.push_back(input.id);
  std::vector<Symbol> outputs;
  while (outputs.size() < count)
    outputs.push_back(symbol(node.outputs.emplace_back(graph_.add_value(node.name))));
  refresh_facts(graph_, graph_.add_node(std::move(node)));
  return outputs;
}

Symbol Composer::constant(const Tensor& tensor) {
  return symbol(graph_.add_constant(scope_ + "/constant", tensor));
}

Symbol Composer::scalar(double value, DType dtype) {
  return constant(actorflow::cast(Tensor::scalar(value), dtype));
}

Symbol Composer::integers(const Integers& values) { return constant(Tensor::list(values)); }

Symbol Composer::cast(Symbol x, DType dtype) {
  return x.dtype() == dtype ? x : op("Cast", {x}, {{"to", onnx_code(dtype)}});
}

Symbol Composer::shape_of(Symbol x) {
  if (x.facts().has_fixed_shape()) return integers(x.facts().nominal_shape());
  const Node* producer = graph_.producer(x.id);
  return symbol(Composer(graph_, scope_, producer->forward).op("Shape", {x}).id);
}

Symbol Composer::reshape_like(Symbol x, Symbol like) {
  if (x.facts().dims && x.facts().dims == like.facts().dims) return x;
  return op("Reshape", {x, shape_of(like)}, {{"allowzero", 1}});
}

Symbol Composer::sum(Symbol x, const Integers& axes, bool keeps_axes) {
  return axes.empty() ? x : op("ReduceSum", {x, integers(axes)}, {{"keepdims", keeps_axes ? 1 : 0}});
}

Symbol Composer::sum_all(Symbol x) { return op("ReduceSum", {x}, {{"keepdims", 0}}); }

Symbol Composer::sum_to(Symbol x, Symbol like) {
  const int64_t added = x.rank() - like.rank();
  Integers axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim own = axis < added ? 1 : like.dims()[axis - added];
    // An open size may turn out to be 1, and only the real shapes tell.
    if (!own.is_fixed() && own != x.dims()[axis]) return op("SumTo", {x, shape_of(like)});
    if (axis < added || (own == 1 && x.dims()[axis] != 1)) axes.push_back(axis);
  }
  return reshape_like(sum(x, axes, std::ssize(axes) > added), like);
}

Symbol operator-(Symbol x) { return x.composer->op("Neg", {x}); }
Symbol operator+(Symbol a, Symbol b) { return a.composer->op("Add", {a, b}); }
Symbol operator-(Symbol a, Symbol b) { return a.composer->op("Sub", {a, b}); }
Symbol operator*(Symbol a, Symbol b) { return a.composer->op("Mul", {a, b}); }
Symbol operator/(Symbol a, Symbol b) { return a.composer->op("Div", {a, b}); }
Symbol operator+(Symbol a, double b) { return a + like(a, b); }
Symbol operator-(Symbol a, double b) { return a - like(a, b); }
Symbol operator*(Symbol a, double b) { return b == 1 ? a : a * like(a, b); }
Symbol operator/(Symbol a, double b) { return b == 1 ? a : a / like(a, b); }
Symbol operator-(double a, Symbol b) { return like(b, a) - b; }
Symbol operator/(double a, Symbol b) { return like(b, a) / b; }

}  // namespace actorflow
