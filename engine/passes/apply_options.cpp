#include <algorithm>
#include <functional>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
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

using Choice = std::function<bool(const Graph&, const Node&)>;

// Calls `choose` for the nodes of the graph and of those inside it, and returns whether it chose any.
bool pin(Graph& graph, const Choice& choose, const std::string& dtype) {
  const auto pin_inside = [&](Subgraph& subgraph) {
    Graph copy = *subgraph;
    if (!pin(copy, choose, dtype)) return false;
    subgraph = std::make_shared<const Graph>(std::move(copy));
    return true;
  };
  bool is_found = false;
  for (NodeId id : graph.order()) {
    if (choose(graph, graph.node(id))) {
      graph.attributes(id).set("fix_precision", dtype);
      is_found = true;
    }
    Node node = graph.node(id);
    bool is_inside = node.body && pin_inside(node.body);
    for (const auto& [key, value] : graph.node(id).attributes) {
      if (!std::holds_alternative<Subgraph>(value)) continue;
      if (Subgraph subgraph = std::get<Subgraph>(value); pin_inside(subgraph)) {
        node.attributes.set(std::string(key), subgraph);
        is_inside = true;
      }
    }
    if (is_inside) graph.replace_node(id, std::move(node));
    is_found |= is_inside;
  }
  return is_found;
}

// A pin on a node that only prepares a weight would keep it from being folded.
bool computes_floats(const Graph& graph, const Node& node) {
  const auto is_float = [&](ValueId id) {
    return id != absent && (dtypes::floats | dtypes::halves).contains(graph.value(id).facts.dtype);
  };
  return !node.body && !node.attributes.has("captures") && std::ranges::any_of(node.outputs, is_float) &&
         std::ranges::any_of(node.inputs, [&](ValueId id) { return graph.producer(id) != nullptr; });
}

bool has_node(Graph graph, const Choice& choose) { return pin(graph, choose, "float32"); }

Choice named(const std::string& name) {
  return [&name](const Graph&, const Node& node) { return node.name == name; };
}

}  // namespace

bool apply_options(Graph& graph, const PlanOptions& options) {
  for (const auto& [name, shape] : options.shapes) fix_shape(graph, name, shape);
  for (const auto& [name, dtype] : options.fix_precision) {
    const auto is_inside = [&](const Graph&, const Node& node) { return module_matches(name, node.module); };
    check(pin(graph, named(name), dtype) || has_node(graph, is_inside),
          "fix_precision names the node '{}', which the model does not have", name);
  }
  for (NodeId id : graph.order()) pinned_dtype(graph.node(id));
  return !options.shapes.empty() || !options.fix_precision.empty();
}

// A node's own pin stays, and of two modules the one with the longer pattern decides.
void pin_modules(Graph& graph, const PlanOptions& options) {
  std::vector<std::pair<std::string, std::string>> pins(options.fix_precision.begin(),
                                                        options.fix_precision.end());
  std::ranges::stable_sort(pins, std::greater(), [](const auto& one) { return one.first.size(); });
  for (const auto& [pattern, dtype] : pins) {
    if (has_node(graph, named(pattern))) continue;
    const auto is_inside = [&](const Graph& owner, const Node& node) {
      return module_matches(pattern, node.module) && computes_floats(owner, node) &&
             !node.attributes.has("fix_precision");
    };
    pin(graph, is_inside, dtype);
  }
  for (NodeId id : pins.empty() ? std::vector<NodeId>() : graph.order()) pinned_dtype(graph.node(id));
}

}  // namespace actorflow
