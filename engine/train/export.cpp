#include "engine/train/export.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/passes.hpp"
#include "engine/train/eval_graph.hpp"
#include "engine/train/model.hpp"
#include "engine/train/modes.hpp"

namespace actorflow {
namespace {

// A file must declare the types of its outputs, and of its subgraphs'. Inference also expands ONNX's
// functions, which the file should keep, so it runs on a copy.
void declare_types(Graph& graph) {
  Graph inferred = graph;
  infer_shapes(inferred);
  for (size_t port = 0; ValueId id : graph.outputs())
    graph.value(id).facts = inferred.value(inferred.outputs()[port++]).facts;
  for (NodeId id : graph.order()) {
    const auto is_subgraph = [](const auto& entry) { return std::holds_alternative<Subgraph>(entry.second); };
    if (std::ranges::any_of(graph.node(id).attributes, is_subgraph) && inferred.contains(id))
      graph.attributes(id) = inferred.node(id).attributes;
  }
}

// The nodes that came from the file all have its version, and those that were added have the newest.
int opset_of(const Graph& graph) {
  int opset = newest_opset;
  for (NodeId id : graph.order()) opset = std::min(opset, graph.node(id).opset);
  return opset;
}

// Stochastic depth and Dropout2d are plain arithmetic on random numbers, which nothing can switch off.
void refuse_training_noise(const Graph& graph) {
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    const Operator* op = find_operator(node.op);
    check<Unsupported>(op == nullptr || op->kind != Kind::random || node.op == "Dropout",
                       "the file has the module's training mode alone, in which {} is random. To evaluate or "
                       "export the model, export the module again with from_torch; load_weights gives it the "
                       "weights of a checkpoint",
                       node);
  }
}

}  // namespace

Graph inference_graph(Graph model, const NamedTensors& weights) {
  for (NodeId id : parameter_nodes(model)) {
    Value& value = model.value(model.node(id).outputs[0]);
    model.remove_node(id);
    value.facts = Facts::of(weights.at(value.name));
  }
  if (model.metadata.contains(eval_graph_key)) return eval_graph_of(model);
  use_inference_mode(model);
  if (model.metadata.contains(mode_key)) refuse_training_noise(model);
  return model;
}

OnnxModel export_trained(const Graph& model, const NamedTensors& weights, const Texts& parameters) {
  Graph graph = inference_graph(model, weights);
  declare_types(graph);
  std::erase_if(graph.metadata, [](const auto& entry) {
    return entry.first == mode_key || entry.first.starts_with("pkg.torch");
  });
  graph.metadata[parameters_key] =
      nlohmann::json(parameters).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const int opset = opset_of(graph);
  return {std::move(graph), opset};
}

}  // namespace actorflow
