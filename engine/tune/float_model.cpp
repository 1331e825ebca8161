#include "engine/tune/float_model.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/pipeline.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/plan/tuning_notes.hpp"

namespace actorflow {
namespace {

// A graph kernel of that one node. Shapes are inferred through it, and no pass rewrites it.
Node wrapped(const Graph& graph, Node node) {
  Node wrapper{node.name, "GraphKernel"};
  Graph body;
  for (ValueId& input : node.inputs) {
    if (input == absent) continue;
    wrapper.inputs.push_back(input);
    input = body.add_input(graph.value(input).name, {});
  }
  for (ValueId& output : node.outputs) {
    if (output == absent) continue;
    wrapper.outputs.push_back(output);
    output = body.add_value(graph.value(output).name);
    body.add_output(body.value(output).name, output);
  }
  node.after.clear();
  body.add_node(std::move(node));
  wrapper.body = std::make_shared<const Graph>(std::move(body));
  return wrapper;
}

Node unwrapped(const Node& wrapper, Node node) {
  for (size_t port = 0; ValueId& input : node.inputs) {
    if (input != absent) input = wrapper.inputs[port++];
  }
  return node;
}

// ONNX's upgrade to opset 13 writes a Softmax as Reshape(Softmax(Flatten(x)), Shape(x)) unless it can tell
// that the axis is the last. That would keep an attention from being fused.
bool unflatten_softmax(Graph& graph, NodeId id) {
  const Node& reshape = graph.node(id);
  const Node* softmax = reshape.op == "Reshape" ? graph.producer(reshape.inputs[0]) : nullptr;
  if (softmax == nullptr || !is_one_of(*softmax, {"Softmax", "LogSoftmax"}) ||
      softmax->attributes.integer("axis", -1) != -1)
    return false;
  const NodeId flatten = producer_if(graph, softmax->inputs[0], "Flatten");
  if (flatten == absent) return false;
  const ValueId scores = graph.node(flatten).inputs[0];
  const auto& dims = graph.value(scores).facts.dims;
  const int64_t axis = graph.node(flatten).attributes.integer("axis", 1);
  if (!dims || dims != graph.value(reshape.outputs[0]).facts.dims ||
      (axis != -1 && axis + 1 != std::ssize(*dims)))
    return false;
  return rewrite(graph, id, softmax->op, {scores}, {{"axis", -1}});
}

}  // namespace

bool is_expanded(const Node& node) {
  return find_operator(node.op) == nullptr || node.op.find("::") != std::string::npos;
}

void require_float_model(const Graph& graph) {
  check(!has_tuning_notes(graph), "the model is tuned already; tune the float model that it came from");
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    const auto marks = {"Quantize", "Dequantize", "QLinear", "NBits"};
    check(std::ranges::none_of(marks,
                               [&](const char* mark) { return node.op.find(mark) != std::string::npos; }),
          "the model is quantised already, as {} shows; tune the float model that it came from", node);
  }
}

Graph simplified(Graph graph) {
  std::map<NodeId, Node> whole;
  for (NodeId id : graph.order()) {
    if (!is_expanded(graph.node(id))) continue;
    whole[id] = graph.node(id);
    graph.replace_node(id, wrapped(graph, whole[id]));
  }
  for (const PassStage& stage : pass_stages()) {
    if (stage.name == "infer-shapes" || stage.name == "simplify") run_stage(stage, graph, {});
  }
  if (sweep(graph, [&](NodeId id) { return unflatten_softmax(graph, id); })) remove_dead_nodes(graph);
  for (const auto& [id, node] : whole) {
    if (graph.contains(id)) graph.replace_node(id, unwrapped(graph.node(id), node));
  }
  return graph;
}

}  // namespace actorflow
