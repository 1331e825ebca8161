#include "engine/passes/grouping.hpp"

#include <algorithm>
#include <map>

#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

// Copies nodes from one graph to another, and remembers what became of each value.
class Copier {
 public:
  Copier(const Graph& from, Graph& to) : from_(from), to_(to) {}

  std::map<ValueId, ValueId> values{{absent, absent}};

  ValueId value(ValueId id) {
    const auto [entry, is_new] = values.try_emplace(id);
    if (is_new) {
      entry->second = to_.add_value(from_.value(id).name, from_.value(id).facts);
      to_.value(entry->second).aliases = from_.value(id).aliases;
    }
    return entry->second;
  }

  // A forward node that the backward pass repeats must draw the same random numbers, whatever it is called.
  NodeId node(NodeId id, bool is_backward = false) {
    Node copy = from_.node(id);
    if (is_backward && !copy.is_backward()) copy.forward = copy.name;
    for (ValueId& input : copy.inputs) input = value(input);
    for (ValueId& output : copy.outputs) output = value(output);
    std::erase_if(copy.after, [&](NodeId earlier) { return !nodes_.contains(earlier); });
    for (NodeId& earlier : copy.after) earlier = nodes_.at(earlier);
    return nodes_[id] = to_.add_node(std::move(copy));
  }

 private:
  const Graph& from_;
  Graph& to_;
  std::map<NodeId, NodeId> nodes_;
};

}  // namespace

NodeId fuse(Graph& graph, const std::vector<NodeId>& members, Node head) {
  const auto is_member = [&](NodeId id) { return std::ranges::find(members, id) != members.end(); };
  std::vector<ValueId> interior;
  for (NodeId id : members) {
    for (ValueId input : graph.node(id).inputs) {
      if (input == absent || is_member(graph.value(input).producer) ||
          std::ranges::count(head.inputs, input) != 0)
        continue;
      if (!graph.value(input).is_constant() || !scalar_of(graph, input)) head.inputs.push_back(input);
    }
    for (ValueId output : graph.node(id).outputs) {
      if (output == absent) continue;
      const bool escapes = !std::ranges::all_of(graph.value(output).uses, is_member, &Use::node);
      (escapes ? head.outputs : interior).push_back(output);
    }
  }
  // With dead nodes left in the graph, nothing may escape.
  if (head.outputs.empty()) {
    head.outputs.push_back(interior.back());
    interior.pop_back();
  }

  head.forward = graph.node(members.back()).forward;
  if (const NodeId namesake = graph.find_node(head.name); head.module.empty() && namesake != absent)
    head.module = graph.node(namesake).module;
  Graph body;
  body.name = head.name;
  Copier copier(graph, body);
  for (ValueId input : head.inputs) {
    // A tensor's second port must not take a name from a member, since attributes refer to those.
    std::string name = graph.value(input).name;
    while (copier.values.contains(input) &&
           (graph.find_value(name) != absent || body.find_value(name) != absent))
      name += "'";
    copier.values.emplace(input, body.add_input(name, graph.value(input).facts));
  }
  for (NodeId id : members) copier.node(id);
  for (ValueId output : head.outputs) body.add_output(graph.value(output).name, copier.value(output));
  head.body = std::make_shared<const Graph>(std::move(body));

  for (NodeId id : members) graph.remove_node(id);
  for (ValueId value : interior) graph.remove_value(value);
  graph.replace_node(members.back(), std::move(head));
  return members.back();
}

void inline_subgraph(Graph& graph, NodeId id, const Graph& subgraph, std::vector<ValueId> inputs) {
  const Node replaced = graph.node(id);  // This also keeps the subgraph alive.
  const bool is_ordered = graph.has_control_edges(id);
  graph.remove_node(id);
  Copier copier(subgraph, graph);
  for (size_t port = 0; port < inputs.size(); ++port) copier.values[subgraph.inputs()[port]] = inputs[port];

  // A member takes over an output where it can. The other outputs need an Identity, and where the node has
  // control edges, the first of those inherits them.
  std::vector<size_t> renamed;
  for (size_t port = 0; port < replaced.outputs.size(); ++port) {
    if (replaced.outputs[port] == absent) continue;
    const ValueId result = subgraph.outputs()[port];
    if (is_ordered || subgraph.value(result).is_constant() ||
        !copier.values.emplace(result, replaced.outputs[port]).second) {
      renamed.push_back(port);
    }
  }
  std::vector<NodeId> members;
  for (NodeId member : subgraph.order()) {
    if (member == subgraph.input_node() || member == subgraph.output_node()) continue;
    members.push_back(copier.node(member, replaced.is_backward()));
    for (NodeId earlier : replaced.after) graph.add_control_edge(earlier, members.back());
  }
  for (size_t port : renamed) {
    Node identity{
        replaced.name, "Identity", {copier.value(subgraph.outputs()[port])}, {replaced.outputs[port]}};
    identity.module = replaced.module;
    if (graph.contains(id)) {
      graph.add_node(std::move(identity));
    } else {
      graph.replace_node(id, std::move(identity));
    }
  }
  if (!is_ordered) return;
  for (NodeId member : members) graph.add_control_edge(member, id);
}

void flatten_body(Graph& graph, NodeId id) {
  Node node = graph.node(id);
  if (!node.body || std::ranges::none_of(node.body->order(), [&](NodeId member) {
        return node.body->node(member).body != nullptr;
      }))
    return;
  Graph body = *node.body;
  for (NodeId member : body.order()) {
    flatten_body(body, member);
    if (const Node& inner = body.node(member); inner.body)
      inline_subgraph(body, member, *inner.body, inner.inputs);
  }
  node.body = std::make_shared<const Graph>(std::move(body));
  graph.replace_node(id, std::move(node));
}

}  // namespace actorflow
