#include "cuda/formula.hpp"

#include <algorithm>

#include "cuda/compiler.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

using Term = Expression::Term;
using Fold = Formula::Fold;

// The tile functions of engine/kernels/vector/tiles.cpp.
const std::map<std::string_view, std::string_view> functions{
    {"Add", "{a} + {b}"},
    {"Sub", "{a} - {b}"},
    {"Mul", "{a} * {b}"},
    {"Div", "{a} / {b}"},
    {"Max", "maximum({a}, {b})"},
    {"Min", "minimum({a}, {b})"},
    {"PRelu", "{a} < 0 ? {a} * {b} : {a}"},
    {"Identity", "{a}"},
    {"Neg", "-{a}"},
    {"Abs", "fabsf({a})"},
    {"Square", "{a} * {a}"},
    {"Cube", "{a} * {a} * {a}"},
    {"Sqrt", "sqrtf({a})"},
    {"Reciprocal", "1 / {a}"},
    {"Exp", "expf({a})"},
    {"Erf", "erff({a})"},
    {"Tanh", "tanhf({a})"},
    {"Sigmoid", "sigmoid({a})"},
    {"Swish", "{a} * sigmoid({alpha} * {a})"},
    {"Clip", "clamp({a}, {alpha}, {beta})"},
    {"LeakyRelu", "{a} < 0 ? {a} * {alpha} : {a}"},
    {"HardSigmoid", "clamp({a} * {alpha} + {beta}, 0, 1)"},
    {"HardSwish", "{a} * clamp({a} * (1.F / 6) + 0.5F, 0, 1)"},
    {"Gelu", "0.5F * {a} * (1 + erff({a} * 0.707106781F))"},
    {"GeluTanh", "{a} * sigmoid({a} * (1.59576912F + 0.0713548163F * {a} * {a}))"},
    {"Mish", "{a} * tanhf(softplus({a}))"},
    {"Softplus", "softplus({a})"},
    {"Selu", "{beta} * ({a} < 0 ? {alpha} * expm1f({a}) : {a})"},
    {"Sin", "sinf({a})"},
    {"Cos", "cosf({a})"},
    {"Atan", "atanf({a})"},
    {"Log", "logf({a})"},
    {"Floor", "floorf({a})"},
    {"Ceil", "ceilf({a})"},
    {"Round", "rintf({a})"},
    {"KeepWherePositive", "{b} > 0 ? {a} : 0"},
    {"Relu6Gradient", "{b} > 0 && {b} < 6 ? {a} : 0"},
    {"SigmoidGradient", "{a} * {b} * (1 - {b})"},
    {"TanhGradient", "{a} * (1 - {b} * {b})"},
    {"SwishGradient", "{a} * gated_slope({b}, {b})"},
    {"HardSwishGradient", "{b} <= -3 ? 0 : {b} < 3 ? {a} * ({b} / 3 + 0.5F) : {a}"},
    {"GeluGradient", "{a} * gelu_slope({b})"},
    {"GeluTanhGradient", "{a} * gelu_tanh_slope({b})"},
    {"RoundToFloat16", "widen(narrow<float16>({a}))"},
};

const std::map<std::string_view, Fold> folds{
    {"ReduceSum", Fold::sum}, {"ReduceMax", Fold::max}, {"ReduceMin", Fold::min}};

}  // namespace

std::string Formula::let(std::string text, Fold fold) {
  lines.push_back({std::move(text), fold});
  return fmt::format("t{}", lines.size() - 1);
}

bool has_device_code(const Expression& expression) {
  return std::ranges::all_of(expression.terms, [](const Term& term) {
    return term.kind != Term::function || functions.contains(term.name);
  });
}

Texts add_expression(Formula& formula, const Expression& expression,
                     const std::function<std::string(int32_t)>& input) {
  Texts names;
  const auto name = [&](int32_t term) { return term == absent ? "" : names[term]; };
  const auto add = [&](const Term& term) {
    if (term.kind == Term::input) return formula.let(fmt::format("float({})", input(term.a)));
    if (term.kind == Term::constant) return formula.let(literal(term.alpha));
    if (term.kind != Term::function)
      return formula.let(name(term.a), term.kind == Term::mean ? Fold::mean : folds.at(term.name));
    return formula.let(fmt::format(fmt::runtime(functions.at(term.name)), fmt::arg("a", name(term.a)),
                                   fmt::arg("b", name(term.b)), fmt::arg("alpha", literal(term.alpha)),
                                   fmt::arg("beta", literal(term.beta))));
  };
  for (const Term& term : expression.terms) names.push_back(add(term));
  Texts outputs(expression.outputs.size());
  std::ranges::transform(expression.outputs, outputs.begin(), name);
  return outputs;
}

}  // namespace actorflow::cuda
