#include "engine/passes/rewriting.hpp"

#include <algorithm>

#include "engine/ops/inference.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {

bool is_rewritable(const Graph& graph, NodeId id) {
  return graph.contains(id) && id != graph.input_node() && id != graph.output_node() &&
         !graph.has_control_edges(id) && !graph.node(id).body &&
         !graph.node(id).attributes.has("fix_precision");
}

bool sweep(Graph& graph, const std::function<bool(NodeId)>& rule) {
  bool changed = false;
  for (NodeId id : graph.order()) changed |= is_rewritable(graph, id) && rule(id);
  return changed;
}

NodeId producer_if(const Graph& graph, ValueId value, std::string_view op) {
  const Node* node = graph.producer(value);
  return node != nullptr && node->op == op && is_rewritable(graph, graph.value(value).producer)
             ? graph.value(value).producer
             : absent;
}

NodeId sole_user_if(const Graph& graph, ValueId value, std::string_view op) {
  const auto& uses = graph.value(value).uses;
  if (uses.size() != 1) return absent;
  const NodeId id = uses.begin()->node;
  return graph.node(id).op == op && is_rewritable(graph, id) ? id : absent;
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

std::optional<double> scalar_of(const Graph& graph, ValueId value) {
  if (value == absent) return std::nullopt;
  const Facts& facts = graph.value(value).facts;
  return facts.is_constant() && facts.value.count() == 1 ? std::optional(to_reals(facts.value)[0])
                                                         : std::nullopt;
}

ValueId input_at(const Node& node, size_t port) {
  return port < node.inputs.size() ? node.inputs[port] : absent;
}

ValueId other_input(const Node& node, ValueId value) { return node.inputs[node.inputs[0] == value ? 1 : 0]; }

bool bypass(Graph& graph, NodeId id, ValueId value) {
  const Value& dropped = graph.value(graph.node(id).outputs[0]);
  Texts& aliases = graph.value(value).aliases;
  aliases.push_back(dropped.name);
  aliases.insert(aliases.end(), dropped.aliases.begin(), dropped.aliases.end());
  graph.replace_uses(graph.node(id).outputs[0], value);
  graph.remove_node(id);
  return true;
}

bool rewrite(Graph& graph, NodeId id, std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  const Node& node = graph.node(id);
  graph.replace_node(id, {node.name, std::move(op), std::move(inputs), node.outputs, std::move(attributes)});
  return true;
}

ValueId add_inferred(Graph& graph, std::string_view name, std::string op, std::vector<ValueId> inputs,
                     Attributes attributes) {
  const ValueId output = graph.add_op(name, std::move(op), std::move(inputs), std::move(attributes));
  refresh_facts(graph, graph.value(output).producer);
  return output;
}

}  // namespace actorflow
