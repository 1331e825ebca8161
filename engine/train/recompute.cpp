#include "engine/train/recompute.hpp"

#include <algorithm>
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// Copies a layer's nodes for the backward pass. Those that it turns out not to need are dead.
void repeat(Graph& graph, const Layer& layer) {
  std::map<ValueId, ValueId> copies;
  for (NodeId id : layer.nodes) {
    if (has_trait(graph.node(id), Trait::receives)) continue;
    const std::vector<ValueId> originals = graph.node(id).outputs;
    Node node = recomputed(graph, graph.node(id));
    for (ValueId& input : node.inputs) {
      if (const auto copy = copies.find(input); copy != copies.end()) input = copy->second;
    }
    for (size_t port = 0; port < originals.size(); ++port) {
      if (originals[port] != absent) copies[originals[port]] = node.outputs[port];
    }
    graph.add_node(std::move(node));
  }
  for (ValueId result : layer.results) copies.erase(result);
  for (const auto& [original, copy] : copies) {
    for (Use use : std::set(graph.value(original).uses)) {
      if (graph.node(use.node).is_backward()) graph.set_input(use, copy);
    }
  }
}

// A matmul of two activations is the exception. It gives an attention's scores, which are large for their
// cost.
bool is_costly(const Graph& graph, const Node& node, const std::set<NodeId>& layer) {
  const auto is_activation = [&](ValueId id) {
    return id != absent && layer.contains(graph.value(id).producer);
  };
  if (has_trait(node, Trait::matmul)) return !std::ranges::all_of(node.inputs, is_activation);
  const Operator& op = operator_of(node);
  return node.body || op.work || op.control || (op.kind == Kind::collective && node.op != "GatherShards");
}

// A gathered tensor is as large as without the split, and so is what only rearranges it.
std::set<NodeId> gathering_nodes(const Graph& graph, const Layer& layer) {
  std::set<NodeId> found;
  for (NodeId id : layer.nodes) {
    const Node& node = graph.node(id);
    const Kind kind = operator_of(node).kind;
    const bool rearranges = (kind == Kind::view || kind == Kind::moves_data) &&
                            found.contains(graph.value(node.inputs[0]).producer);
    if (node.op == "GatherShards" || rearranges) found.insert(id);
  }
  return found;
}

}  // namespace

std::vector<Layer> layers_to_recompute(const Graph& graph, const ParallelLayout& layout) {
  if (!layout.recompute && !layout.recompute_selective && layout.context == 1 && !layout.sequence_parallel)
    return {};
  std::vector<Layer> layers = layers_without_head(graph);
  if (layout.recompute) return layers;
  for (Layer& layer : layers) {
    const std::set<NodeId> members(layer.nodes.begin(), layer.nodes.end()),
        gathering = gathering_nodes(graph, layer);
    std::erase_if(layer.nodes, [&](NodeId id) {
      return layout.recompute_selective ? is_costly(graph, graph.node(id), members) : !gathering.contains(id);
    });
  }
  return layers;
}

Node recomputed(Graph& graph, Node node) {
  node.forward = node.name;
  node.name = "Recomputed/" + node.name;
  for (ValueId& output : node.outputs) {
    if (output != absent)
      output = graph.add_value("Recomputed/" + graph.value(output).name, graph.value(output).facts);
  }
  return node;
}

void recompute(Graph& graph, const std::vector<Layer>& layers) {
  for (const Layer& layer : layers) repeat(graph, layer);
}

}  // namespace actorflow
