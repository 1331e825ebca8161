#include "engine/train/recompute.hpp"

#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// Copies a layer's nodes for the backward pass. Those that it turns out not to need are dead.
void repeat(Graph& graph, const Layer& layer) {
  std::map<ValueId, ValueId> copies;
  for (NodeId id : layer.nodes) {
    if (has_trait(graph.node(id), Trait::receives)) continue;
    Node node = graph.node(id);
    node.forward = node.name;
    node.name = "Recomputed/" + node.name;
    for (ValueId& input : node.inputs) {
      if (const auto copy = copies.find(input); copy != copies.end()) input = copy->second;
    }
    for (ValueId& output : node.outputs) {
      if (output != absent)
        output = copies[output] =
            graph.add_value("Recomputed/" + graph.value(output).name, graph.value(output).facts);
    }
    graph.add_node(std::move(node));
  }
  copies.erase(layer.result);
  for (const auto& [original, copy] : copies) {
    for (Use use : std::set(graph.value(original).uses)) {
      if (graph.node(use.node).is_backward()) graph.set_input(use, copy);
    }
  }
}

}  // namespace

void recompute(Graph& graph, const std::vector<Layer>& layers) {
  for (const Layer& layer : layers) repeat(graph, layer);
}

}  // namespace actorflow
