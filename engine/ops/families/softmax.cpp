// Operators in which the elements along an axis compete.
#include "engine/ops/softmax.hpp"
#include "engine/ops/placing.hpp"

#include <algorithm>
#include <numeric>

#include "engine/ops/derivatives.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/lines.hpp"

namespace actorflow {
namespace {

// Before opset 13 the input was flattened to a matrix at `axis`, so all later axes compete too.
bool flattens(const Operands& node) { return node.opset() < 13; }

size_t softmax_axis(const Operands& node) { return node.axis(flattens(node) ? 1 : -1); }

// Writes exp(x - peak), and returns the sum.
template <class T>
double exponentiate(T* result, std::span<const T> line, T peak) {
  std::ranges::transform(line, result, [peak](T x) { return std::exp(x - peak); });
  return sum_of<T>({result, line.size()});
}

constexpr auto softmax = []<class T>(T* result, std::span<const T> line) {
  const auto factor = static_cast<T>(1 / exponentiate(result, line, largest_of(line)));
  vector_loop(std::ssize(line), [=](int64_t i) { result[i] *= factor; });
};

constexpr auto log_softmax = []<class T>(T* result, std::span<const T> line) {
  const T peak = largest_of(line);
  const auto log_sum = static_cast<T>(std::log(exponentiate(result, line, peak)));
  vector_loop(std::ssize(line), [=](int64_t i) { result[i] = line[i] - peak - log_sum; });
};

constexpr auto hardmax = []<class T>(T* result, std::span<const T> line) {
  std::fill_n(result, line.size(), 0);
  result[find_best(line.begin(), line.end(), std::greater{}) - line.begin()] = 1;
};

Integers competing_axes(const Site& site) {
  Integers axes(flattens(site) ? site.rank(0) - softmax_axis(site) : 1);
  std::iota(axes.begin(), axes.end(), softmax_axis(site));
  return axes;
}

// A row that is masked out entirely is NaN. A model that tests for that replaces the row, whose scores then
// get no gradient.
void softmax_gradient(Backward& b) {
  Symbol weights = b.output();
  const auto tests = [&](Use use) { return b.graph().node(use.node).op == "IsNaN"; };
  if (std::ranges::any_of(b.graph().value(weights.id).uses, tests))
    weights = applied("Where", applied("IsNaN", weights), number_like(weights, 0), weights);
  b.give(0, through_softmax(weights, b.gradient(), competing_axes(b.site())));
}

void log_softmax_gradient(Backward& b) {
  const Symbol total = b.sum(b.gradient(), competing_axes(b.site()), true);
  b.give(0, b.gradient() - b.op("Exp", {b.output()}) * total);
}

void contest_sharding(Placing& p) {
  const size_t competing = softmax_axis(p.site);
  for (size_t axis = 0; axis < (flattens(p.site) ? competing : p.site.rank(0)); ++axis) {
    if (axis != competing) p.split_first(axis);
  }
}

template <class Line>
Operator softmax_operator(const char* name, Line, void (*gradient)(Backward&)) {
  return {.name = name,
          .shapes =
              [](Site& site) {
                softmax_axis(site);
                rules::same_shape(site);
              },
          .compute =
              [](const Call& call) {
                dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
                  map_lines<T>(call.output(), call.input(0), softmax_split(call), library_call_ns, Line{});
                });
              },
          .gradient = gradient,
          .sharding = contest_sharding};
}

const OperatorFamily family{"Softmax",
                            {
                                softmax_operator("Softmax", softmax, softmax_gradient),
                                softmax_operator("LogSoftmax", log_softmax, log_softmax_gradient),
                                softmax_operator("Hardmax", hardmax, [](Backward& b) { b.give_nothing(0); }),
                            }};

}  // namespace

Symbol through_softmax(Symbol weights, Symbol gradient, const Integers& axes) {
  return weights * (gradient - weights.composer->sum(gradient * weights, axes, true));
}

AxisSplit softmax_split(const Operands& node) {
  const AxisSplit split = split_at(to_shape(node.dims(0)), softmax_axis(node));
  return flattens(node) ? AxisSplit{split.outer, split.size * split.inner, 1} : split;
}

}  // namespace actorflow
