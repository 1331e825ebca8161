#include "engine/ops/composer.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/inference.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// The first axis of a graph's input that is sure to have an open size, as a list of one element.
Symbol size_at_input(Composer& composer, Dim size) {
  for (ValueId input : composer.graph().inputs()) {
    const Dims dims = composer.graph().value(input).facts.dims.value_or(Dims{});
    const int64_t axis = std::ranges::find(dims, size) - dims.begin();
    if (axis < std::ssize(dims))
      return composer.op("Shape", {composer.symbol(input)}, {{"start", axis}, {"end", axis + 1}});
  }
  return {};
}

// A Shape node on a tensor inside the graph would keep a fusion from swallowing that tensor.
Symbol shape_from_inputs(Composer& composer, const Dims& dims) {
  std::vector<Symbol> sizes;
  for (Dim dim : dims) {
    sizes.push_back(dim.is_fixed() ? composer.integers({dim.size()}) : size_at_input(composer, dim));
    if (!sizes.back()) return {};
  }
  return joined_sizes(sizes);
}

// A constant shape for Reshape, if one -1 can stand for all that is open.
std::optional<Integers> shape_with_wildcard(const Facts& from, const Facts& to) {
  if (!from.dims || !to.dims || product(*from.dims) != product(*to.dims)) return std::nullopt;
  Integers shape;
  for (Dim dim : *to.dims) shape.push_back(dim.is_fixed() ? dim.size() : -1);
  if (std::ranges::count(shape, -1) > 1 || std::ranges::count(shape, 0) > 0) return std::nullopt;
  return shape;
}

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
  Composer beside(graph_, scope_, graph_.producer(x.id)->forward);
  const Symbol known = x.facts().dims ? shape_from_inputs(beside, x.dims()) : Symbol{};
  return symbol((known ? known : beside.op("Shape", {x})).id);
}

Symbol Composer::reshape_like(Symbol x, Symbol like) {
  if (x.facts().dims && x.facts().dims == like.facts().dims) return x;
  const auto shape = shape_with_wildcard(x.facts(), like.facts());
  return op("Reshape", {x, shape ? integers(*shape) : shape_of(like)}, {{"allowzero", 1}});
}

Symbol Composer::sum(Symbol x, const Integers& axes, bool keeps_axes) {
  return axes.empty() ? x : op("ReduceSum", {x, integers(axes)}, {{"keepdims", keeps_axes ? 1 : 0}});
}

Symbol Composer::sum_all(Symbol x) { return op("ReduceSum", {x}, {{"keepdims", 0}}); }

Symbol Composer::sum_to(Symbol x, Symbol like) {
  const int64_t added = x.rank() - like.rank();
  Integers axes;
  // An open size may turn out to be 1, and only the real shapes tell.
  bool is_in_doubt = false;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim own = axis < added ? 1 : like.dims()[axis - added];
    is_in_doubt |= !own.is_fixed() && own != x.dims()[axis];
    if (axis < added || (own == 1 && x.dims()[axis] != 1)) axes.push_back(axis);
  }
  const Symbol summed = sum(x, axes, std::ssize(axes) > added);
  return is_in_doubt ? op("SumTo", {summed, shape_of(like)}) : reshape_like(summed, like);
}

Symbol operator-(Symbol x) { return x.composer->op("Neg", {x}); }
Symbol operator+(Symbol a, Symbol b) { return a.composer->op("Add", {a, b}); }
Symbol operator-(Symbol a, Symbol b) { return a.composer->op("Sub", {a, b}); }
Symbol operator*(Symbol a, Symbol b) { return a.composer->op("Mul", {a, b}); }
Symbol operator/(Symbol a, Symbol b) { return a.composer->op("Div", {a, b}); }
Symbol operator+(Symbol a, double b) { return a + number_like(a, b); }
Symbol operator-(Symbol a, double b) { return a - number_like(a, b); }
Symbol operator*(Symbol a, double b) { return b == 1 ? a : a * number_like(a, b); }
Symbol operator/(Symbol a, double b) { return b == 1 ? a : a / number_like(a, b); }
Symbol operator-(double a, Symbol b) { return number_like(b, a) - b; }
Symbol operator/(double a, Symbol b) { return number_like(b, a) / b; }

}  // namespace actorflow
