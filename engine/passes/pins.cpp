#include "engine/passes/pins.hpp"

#include <algorithm>
#include <functional>

#include "engine/check.hpp"
#include "engine/graph/node_pattern.hpp"
#include "engine/passes/passes.hpp"
#include "engine/spelling.hpp"

namespace actorflow {
namespace {

// Takes a node and the graph that it is in.
using NodeTest = std::function<bool(const Graph&, const Node&)>;

bool any_node(const Graph& graph, const NodeTest& test) {
  return std::ranges::any_of(graph.order(), [&](NodeId id) {
    if (id == graph.input_node() || id == graph.output_node()) return false;
    const Node& node = graph.node(id);
    return test(graph, node) || (node.body && any_node(*node.body, test)) ||
           std::ranges::any_of(node.attributes, [&](const Attributes::Entry& entry) {
             const auto* subgraph = std::get_if<Subgraph>(&entry.second);
             return subgraph != nullptr && any_node(**subgraph, test);
           });
  });
}

// Returns whether any node passed the test.
bool pin_where(Graph& graph, const NodeTest& test, const std::string& dtype) {
  bool has_pinned = false;
  const auto pin_inside = [&](Subgraph& subgraph) {
    Graph copy = *subgraph;
    if (!pin_where(copy, test, dtype)) return false;
    subgraph = std::make_shared<const Graph>(std::move(copy));
    return has_pinned = true;
  };
  for (NodeId id : graph.order()) {
    if (id == graph.input_node() || id == graph.output_node()) continue;
    if (test(graph, graph.node(id))) {
      graph.attributes(id).set("fix_precision", dtype);
      has_pinned = true;
    }
    if (Subgraph body = graph.node(id).body; body && pin_inside(body)) {
      Node node = graph.node(id);
      node.body = body;
      graph.replace_node(id, std::move(node));
    }
    for (const auto& [key, value] : graph.node(id).attributes) {
      if (!std::holds_alternative<Subgraph>(value)) continue;
      if (Subgraph subgraph = std::get<Subgraph>(value); pin_inside(subgraph))
        graph.attributes(id).set(std::string(key), subgraph);
    }
  }
  return has_pinned;
}

// Pins come before inference, which hands them on to the parts of a function, so a copy is inferred.
std::set<std::string> float_tensor_names(Graph graph) {
  infer_shapes(graph);
  std::set<std::string> names;
  any_node(graph, [&](const Graph& owner, const Node& node) {
    for (ValueId id : node.outputs) {
      if (id != absent && (dtypes::floats | dtypes::halves).contains(owner.value(id).facts.dtype))
        names.insert(owner.value(id).name);
    }
    return false;
  });
  return names;
}

// A pin on a node that only prepares a weight would keep it from being folded.
bool computes_floats(const Graph& graph, const Node& node, const std::set<std::string>& floats) {
  const auto is_float = [&](ValueId id) { return id != absent && floats.contains(graph.value(id).name); };
  return !node.body && !node.attributes.has("captures") && std::ranges::any_of(node.outputs, is_float) &&
         std::ranges::any_of(node.inputs, [&](ValueId id) { return graph.producer(id) != nullptr; });
}

NodeTest is_called(const std::string& name) {
  return [name](const Graph&, const Node& node) { return node.name == name; };
}

[[noreturn]] void refuse_pin(const Graph& graph, const std::string& key) {
  Texts names;
  any_node(graph, [&](const Graph&, const Node& node) {
    names.push_back(node.name);
    return false;
  });
  fail(
      "fix_precision names the node '{}', which the model does not have. It is no pattern of nodes with "
      "floats "
      "either; the nearest names are {}",
      key, nearest_names(key, names, 3));
}

}  // namespace

bool picks_a_node(const Graph& graph, const std::string& key) {
  if (any_node(graph, is_called(key))) return true;
  const NodePattern pattern(key);
  return any_node(graph, [&](const Graph&, const Node& node) { return pattern.matches(node); });
}

void pin_nodes(Graph& graph, const std::map<std::string, std::string>& pins) {
  Texts names, patterns;
  for (const auto& [key, dtype] : pins) (any_node(graph, is_called(key)) ? names : patterns).push_back(key);
  const auto floats = patterns.empty() ? std::set<std::string>() : float_tensor_names(graph);
  // The first pin of a node stays, also one from the file. Of `Mul` and `MatMul`, the longer says more.
  std::ranges::stable_sort(patterns, std::greater{}, [](const std::string& key) {
    return std::pair(NodePattern(key).is_regex(), key.size());
  });
  for (const std::string& key : patterns) {
    const auto test = [&, pattern = NodePattern(key)](const Graph& owner, const Node& node) {
      return pattern.matches(node) && computes_floats(owner, node, floats);
    };
    if (!any_node(graph, test)) refuse_pin(graph, key);
    const auto is_free = [&](const Graph& owner, const Node& node) {
      return !node.attributes.has("fix_precision") && test(owner, node);
    };
    pin_where(graph, is_free, pins.at(key));
  }
  for (const std::string& name : names) pin_where(graph, is_called(name), pins.at(name));
}

}  // namespace actorflow
