#include "engine/train/modes.hpp"

#include <algorithm>
#include <ranges>

#include "engine/passes/training_passes.hpp"
#include "engine/train/forward_state.hpp"
#include "engine/train/weight_roles.hpp"

namespace actorflow {
namespace {

// Before this, a node asked for training by having the statistics as outputs.
constexpr int training_mode_opset = 14;

}  // namespace

std::vector<NodeId> batch_norm_nodes(const Graph& graph) {
  const auto is_stored = [&](ValueId id) {
    return id != absent && graph.value(behind_identities(graph, id)).is_constant();
  };
  auto nodes = graph.order();
  std::erase_if(nodes, [&](NodeId id) {
    const Node& node = graph.node(id);
    return node.op != "BatchNormalization" || node.inputs.size() != 5 || node.outputs.empty() ||
           !is_stored(node.inputs[3]) || !is_stored(node.inputs[4]);
  });
  return nodes;
}

bool uses_batch_statistics(const Node& batch_norm) {
  if (batch_norm.opset >= training_mode_opset) return batch_norm.attributes.flag("training_mode");
  return std::ranges::any_of(batch_norm.outputs | std::views::drop(1),
                             [](ValueId id) { return id != absent; });
}

void use_batch_statistics(Graph& graph, NodeId batch_norm) {
  Node node = graph.node(batch_norm);
  node.outputs.resize(1);
  for (const char* name : {"/new_mean", "/new_var"})
    node.outputs.push_back(graph.add_value(node.name + name));
  if (node.opset >= training_mode_opset) node.attributes.set("training_mode", int64_t{1});
  graph.replace_node(batch_norm, std::move(node));
}

void use_running_statistics(Graph& graph, NodeId batch_norm) {
  Node node = graph.node(batch_norm);
  for (size_t port = 1; port < node.outputs.size(); ++port) {
    if (node.outputs[port] != absent)
      graph.replace_uses(node.outputs[port], node.inputs[port % 2 == 1 ? 3 : 4]);
  }
  node.outputs.resize(1);
  if (node.opset >= training_mode_opset) node.attributes.set("training_mode", int64_t{0});
  graph.replace_node(batch_norm, std::move(node));
}

void use_inference_mode(Graph& graph) {
  drop_assignments(graph);
  for (NodeId id : batch_norm_nodes(graph)) use_running_statistics(graph, id);
  for (NodeId id : graph.order()) {
    Node node = graph.node(id);
    if (node.op != "Dropout" && node.op != "StopGradient" && node.op != "StraightThrough") continue;
    const bool gives_mask =
        node.outputs.size() > 1 && node.outputs[1] != absent && !graph.value(node.outputs[1]).uses.empty();
    for (ValueId setting : node.inputs | std::views::drop(1)) {
      // So that no file keeps it unused.
      if (setting != absent && node.op == "Dropout") graph.value(setting).is_initializer = false;
    }
    node.inputs.resize(1);
    if (!gives_mask) node = {node.name, "Identity", node.inputs, {node.outputs.at(0)}, {}, node.opset};
    graph.replace_node(id, std::move(node));
  }
}

}  // namespace actorflow
