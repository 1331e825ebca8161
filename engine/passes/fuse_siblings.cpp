#include "engine/passes/fuse_siblings.hpp"

#include <algorithm>

#include "engine/graph/module_path.hpp"
#include "engine/passes/grouping.hpp"

namespace actorflow {
namespace {

constexpr size_t max_siblings = 4;

// A MatMul by a constant matrix that has been fused with its bias, and with nothing else.
bool is_linear_layer(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (node.op != "MatMul" || !node.attributes.has("bias") || node.inputs.size() != 3 ||
      node.attributes.has("activation_of") || graph.has_control_edges(id)) {
    return false;
  }
  const Facts& weights = graph.value(node.inputs[1]).facts;
  return weights.is_constant() && weights.has_rank(2) && !graph.value(node.outputs[0]).uses.empty();
}

}  // namespace

bool fuse_siblings(Graph& graph, const PlanOptions& options) {
  if (options.target != Target::cuda) return false;
  std::map<std::pair<ValueId, Shape>, std::vector<NodeId>> families;
  for (NodeId id : graph.order()) {
    if (!is_linear_layer(graph, id)) continue;
    const auto& inputs = graph.node(id).inputs;
    families[{inputs[0], graph.value(inputs[1]).facts.nominal_shape()}].push_back(id);
  }
  std::erase_if(families, [](const auto& entry) {
    return entry.second.size() < 2 || entry.second.size() > max_siblings;
  });
  for (const auto& [key, members] : families) {
    Node head{graph.node(members[0]).name, "SiblingProducts", {key.first}};
    for (size_t port : {1, 2}) {
      for (NodeId id : members) head.inputs.push_back(graph.node(id).inputs[port]);
    }
    head.module = common_module(graph.node(members.front()).module, graph.node(members.back()).module);
    fuse(graph, members, std::move(head));
  }
  return !families.empty();
}

}  // namespace actorflow
