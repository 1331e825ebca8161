#include "engine/plan/phases.hpp"

#include <algorithm>
#include <ranges>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

NodeId find_op(const Graph& graph, const std::vector<NodeId>& order, std::string_view op) {
  const auto found = std::ranges::find_if(order, [&](NodeId id) { return graph.node(id).op == op; });
  return found == order.end() ? absent : *found;
}

// Sizes cost nothing to hold, so their nodes may run whenever they can.
bool gives_sizes(const Graph& graph, const Node& node) {
  return !node.outputs.empty() && node.outputs[0] != absent && graph.value(node.outputs[0]).facts.value;
}

void part_passes(Graph& graph, const std::vector<NodeId>& order) {
  const std::vector<Phase> phases = phases_of(graph);
  const NodeId turn = find_op(graph, order, "Turn");
  std::vector<bool> has_forward_successor(graph.node_limit());
  NodeId latest = turn;
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    if (phases[id] == Phase::forward) {
      for (NodeId earlier : graph.predecessors(id)) has_forward_successor[earlier] = true;
      continue;
    }
    const bool follows_backward = std::ranges::any_of(graph.predecessors(id), [&](NodeId earlier) {
      return phases[earlier] != Phase::forward && !gives_sizes(graph, graph.node(earlier));
    });
    if (!follows_backward) graph.add_control_edge(has_trait(node, Trait::accumulates) ? turn : latest, id);
    if (phases[id] == Phase::backward && !has_trait(node, Trait::accumulates) && !gives_sizes(graph, node))
      latest = id;
  }
  for (NodeId id : order) {
    if (phases[id] == Phase::forward && id != turn && !has_forward_successor[id])
      graph.add_control_edge(id, turn);
  }
}

void write_after_reading(Graph& graph, NodeId writer, ValueId value,
                         const std::function<bool(NodeId)>& is_view) {
  for (Use use : graph.value(value).uses) {
    const Node& reader = graph.node(use.node);
    if (writes_in_place(reader, use.port)) continue;
    graph.add_control_edge(use.node, writer);
    if (use.port == 0 && is_view(use.node)) write_after_reading(graph, writer, reader.outputs[0], is_view);
  }
}

// The values that stand for a parameter, from a writer's input back to the Parameter node's output. A
// conversion stands for its input, and so does the result of an earlier writer.
std::vector<ValueId> way_to_parameter(const Graph& graph, ValueId value) {
  std::vector<ValueId> way{value};
  const Node* producer = graph.producer(value);
  while (producer != nullptr && (producer->is_conversion || writes_in_place(*producer, 0)))
    producer = graph.producer(way.emplace_back(producer->inputs[0]));
  check(producer != nullptr && has_trait(*producer, Trait::parameter),
        "'{}' is changed in place, but is no parameter", graph.value(way.back()).name);
  return way;
}

}  // namespace

std::vector<Phase> phases_of(const Graph& graph) {
  std::vector<Phase> phases(graph.node_limit(), Phase::forward);
  const auto order = graph.order();
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    if (node.is_backward() && !gives_sizes(graph, node)) phases[id] = Phase::backward;
    for (ValueId input : node.inputs) {
      if (const Node* producer = graph.producer(input))
        phases[id] = std::max(phases[id], has_trait(*producer, Trait::accumulates)
                                              ? Phase::update
                                              : phases[graph.value(input).producer]);
    }
  }
  // A conversion waits with its consumers.
  for (NodeId id : order | std::views::reverse) {
    if (!graph.node(id).is_conversion) continue;
    Phase first = Phase::update;
    for (Use use : graph.value(graph.node(id).outputs[0]).uses) first = std::min(first, phases[use.node]);
    phases[id] = std::max(phases[id], first);
  }
  phases[graph.output_node()] = Phase::backward;
  return phases;
}

void order_training(Graph& graph, const std::function<bool(NodeId)>& is_view) {
  const auto order = graph.order();
  if (const NodeId fault = find_op(graph, order, "Fault"); fault != absent) {
    for (ValueId input : graph.inputs()) {
      for (Use use : graph.value(input).uses) graph.add_control_edge(fault, use.node);
    }
  }
  part_passes(graph, order);
  for (NodeId id : order) {
    for (size_t port = 0; port < graph.node(id).inputs.size(); ++port) {
      if (!writes_in_place(graph.node(id), port)) continue;
      // Others may read the converted copy that the writer changes, as well as the parameter.
      for (ValueId value : way_to_parameter(graph, graph.node(id).inputs[port]))
        write_after_reading(graph, id, value, is_view);
    }
  }
}

bool writes_in_place(const Node& node, size_t port) {
  return std::ranges::count(operator_of(node).writes, port) != 0;
}

ValueId parameter_behind(const Graph& graph, ValueId value) { return way_to_parameter(graph, value).back(); }

}  // namespace actorflow
