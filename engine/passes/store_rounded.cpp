#include <algorithm>

#include "engine/ops/operator.hpp"
#include "engine/ops/rounding.hpp"
#include "engine/passes/quantization.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

// A value that is known before a run may be a size or a scale, which its readers expect as floats.
bool may_be_stored_rounded(const Value& value) { return !value.facts.value && !value.facts.rounded_to; }

bool has_one_reader(const Graph& graph, const Value& value) {
  return std::ranges::count_if(value.uses, [&](Use use) {
           return operator_of(graph.node(use.node)).kind != Kind::reads_shape;
         }) == 1;
}

}  // namespace

bool store_rounded(Graph& graph, const PlanOptions& options) {
  if (!reads_quantization(options)) return false;
  const auto exact = exact_storage(graph);
  bool changed = false;
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (!exact[id] || !may_be_stored_rounded(graph.value(id))) continue;
    graph.value(id).facts.rounded_to = exact[id];
    changed = true;
  }
  // Where others read the floats unrounded, the node stays, and makes the rounded copy.
  sweep(graph, [&](NodeId id) {
    const auto rounding = rounding_of(graph.node(id));
    if (!rounding) return false;
    const ValueId input = graph.node(id).inputs[0];
    if (!may_be_stored_rounded(graph.value(input)) || !has_one_reader(graph, graph.value(input)))
      return false;
    graph.value(input).facts.rounded_to = rounding;
    // Among the aliases, the value's own name parts those of the floats from those of their rounding.
    graph.value(input).aliases.push_back(graph.value(input).name);
    return bypass(graph, id, input);
  });
  return changed;
}

}  // namespace actorflow
