#include <algorithm>

#include "engine/check.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/passes/passes.hpp"

namespace actorflow {
namespace {

void fix_shape(Graph& graph, const std::string& name, const Shape& shape) {
  Texts names;
  for (ValueId input : graph.inputs()) names.push_back(graph.value(input).name);
  const auto found = std::ranges::find(names, name);
  check(found != names.end(), "a shape is given for '{}', but the model's inputs are {}", name, names);
  Facts& facts = graph.value(graph.inputs()[found - names.begin()]).facts;
  stored_bytes({facts.dtype, {}}, shape);
  check(!facts.dims || may_equal(*facts.dims, to_dims(shape)),
        "input '{}' is {}, so it cannot have the shape {}", name, facts, shape);
  facts.dims = to_dims(shape);
}

// Returns whether the graph, or one inside it, has the node.
bool pin(Graph& graph, const std::string& name, const std::string& dtype) {
  if (const NodeId id = graph.find_node(name); id != absent) {
    graph.attributes(id).set("fix_precision", dtype);
    return true;
  }
  const auto pin_inside = [&](Subgraph& subgraph) {
    Graph copy = *subgraph;
    if (!pin(copy, name, dtype)) return false;
    subgraph = std::make_shared<const Graph>(std::move(copy));
    return true;
  };
  for (NodeId id : graph.order()) {
    if (Subgraph body = graph.node(id).body; body && pin_inside(body)) {
      Node node = graph.node(id);
      node.body = body;
      graph.replace_node(id, std::move(node));
      return true;
    }
    for (const auto& [key, value] : graph.node(id).attributes) {
      if (!std::holds_alternative<Subgraph>(value)) continue;
      if (Subgraph subgraph = std::get<Subgraph>(value); pin_inside(subgraph)) {
        graph.attributes(id).set(std::string(key), subgraph);
        return true;
      }
    }
  }
  return false;
}

}  // namespace

bool apply_options(Graph& graph, const PlanOptions& options) {
  for (const auto& [name, shape] : options.shapes) fix_shape(graph, name, shape);
  for (const auto& [name, dtype] : options.fix_precision) {
    check(pin(graph, name, dtype), "fix_precision names the node '{}', which the model does not have", name);
  }
  for (NodeId id : graph.order()) pinned_dtype(graph.node(id));
  return !options.shapes.empty() || !options.fix_precision.empty();
}

}  // namespace actorflow
