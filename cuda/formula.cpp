#include "cuda/formula.hpp"

#include <algorithm>

#include "cuda/compiler.hpp"
#include "engine/check.hpp"
#include "engine/kernels/vector/tiles.hpp"

namespace actorflow::cuda {
namespace {

using Term = Expression::Term;
using Fold = Formula::Fold;

std::string_view device_code(const Term& term) { return vector_functions().at(term.name).device_code; }

const std::map<std::string_view, Fold> folds{
    {"ReduceSum", Fold::sum}, {"ReduceMax", Fold::max}, {"ReduceMin", Fold::min}};

}  // namespace

std::string Formula::let(std::string text, Fold fold) {
  lines.push_back({std::move(text), fold});
  return fmt::format("t{}", lines.size() - 1);
}

bool has_device_code(const Expression& expression) {
  return std::ranges::all_of(expression.terms, [](const Term& term) {
    return term.kind != Term::function || !device_code(term).empty();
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
    return formula.let(fmt::format(fmt::runtime(device_code(term)), fmt::arg("a", name(term.a)),
                                   fmt::arg("b", name(term.b)), fmt::arg("alpha", literal(term.alpha)),
                                   fmt::arg("beta", literal(term.beta))));
  };
  for (const Term& term : expression.terms) names.push_back(add(term));
  Texts outputs(expression.outputs.size());
  std::ranges::transform(expression.outputs, outputs.begin(), name);
  return outputs;
}

}  // namespace actorflow::cuda
