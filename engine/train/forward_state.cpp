#include "engine/train/forward_state.hpp"

#include <algorithm>
#include <ranges>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {

std::set<ValueId> assigned_initializers(const Graph& graph) {
  std::set<ValueId> changed;
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.op != "Assign" || node.inputs.empty() || node.inputs[0] == absent) continue;
    const Value& target = graph.value(node.inputs[0]);
    check(!target.is_constant() || changed.insert(node.inputs[0]).second, "'{}' is assigned twice",
          target.name);
  }
  return changed;
}

void overwrite_assigned(Graph& graph) {
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.op != "Assign" || graph.producer(node.inputs[0])->op != "Parameter") continue;
    // A copy, since the new value may be another tensor that the step changes.
    const ValueId value = add_inferred(graph, node.name + "/value", "StopGradient", {node.inputs[1]});
    graph.replace_uses(node.outputs[0], value);
    rewrite(graph, id, "Overwrite", {node.inputs[0], value});
  }
}

std::vector<NodeId> overwrite_nodes(const Graph& graph) {
  auto nodes = graph.order();
  std::erase_if(nodes, [&](NodeId id) { return graph.node(id).op != "Overwrite"; });
  return nodes;
}

void pin_new_values(Graph& graph) {
  const auto order = graph.order();
  std::vector<bool> sees_batch(graph.node_limit()), is_needed(graph.node_limit());
  for (NodeId id : order) {
    sees_batch[id] =
        id == graph.input_node() ||
        std::ranges::any_of(graph.predecessors(id), [&](NodeId earlier) { return sees_batch[earlier]; });
  }
  for (NodeId id : order | std::views::reverse) {
    const Node& node = graph.node(id);
    if (!is_needed[id] && node.op != "Overwrite") continue;
    const bool stores_floats = graph.value(node.outputs[0]).facts.dtype == DType::float32;
    if (stores_floats && operator_of(node).kind != Kind::runtime)
      graph.attributes(id).set("fix_precision", "float32");
    for (NodeId earlier : graph.predecessors(id))
      is_needed[earlier] = is_needed[earlier] || !sees_batch[earlier];
  }
}

}  // namespace actorflow
