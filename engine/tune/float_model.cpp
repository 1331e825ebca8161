#include "engine/tune/float_model.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/pipeline.hpp"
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
  for (const auto& [id, node] : whole) {
    if (graph.contains(id)) graph.replace_node(id, unwrapped(graph.node(id), node));
  }
  return graph;
}

}  // namespace actorflow
