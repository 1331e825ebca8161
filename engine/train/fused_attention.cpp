// The fused attention node, and the fused node that is its gradient.
#include "engine/ops/backward.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/own_operator.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/passes/passes.hpp"

namespace actorflow {
namespace {

Subgraph gradient_body(const Graph& graph, Node forward, const std::vector<size_t>& ports) {
  Graph body;
  body.name = "Gradients/" + forward.name;
  for (ValueId& input : forward.inputs)
    input = body.add_input(graph.value(input).name, graph.value(input).facts);
  const Value& result = graph.value(forward.outputs[0]);
  const Seed seed{body.add_value(result.name, result.facts),
                  body.add_input("Gradients/" + result.name, result.facts)};
  forward.outputs = {seed.value};
  forward.forward = forward.name;
  inline_subgraph(body, body.add_node(forward), *forward.body, forward.inputs);

  std::vector<ValueId> sources;
  sources.reserve(ports.size());
  for (size_t port : ports) sources.push_back(forward.inputs[port]);
  for (ValueId gradient : differentiate(body, {&seed, 1}, sources))
    body.add_output(body.value(gradient).name, gradient);
  remove_dead_nodes(body);
  return std::make_shared<const Graph>(std::move(body));
}

// Adds one fused node of operator `op`, with the same attributes, whose body repeats the forward members and
// then differentiates them. It takes the same inputs and then the output's gradient. It gives the gradients
// of the first `always` inputs, and then of the others that are wanted.
void differentiate_body(Backward& b, std::string op, size_t always) {
  Graph& graph = b.graph();
  const Node& forward = b.site().node();
  std::vector<size_t> ports;
  for (size_t port = 0; port < forward.inputs.size(); ++port) {
    if (port < always || b.wants(port)) ports.push_back(port);
  }
  Node node{.name = "Gradients/" + forward.name + "/" + op,
            .op = std::move(op),
            .inputs = forward.inputs,
            .attributes = forward.attributes,
            .body = gradient_body(graph, forward, ports),
            .forward = forward.name};
  node.inputs.push_back(b.gradient().id);
  while (node.outputs.size() < ports.size()) node.outputs.push_back(graph.add_value(node.name));
  const NodeId id = graph.add_node(std::move(node));
  refresh_facts(graph, id);
  for (size_t index = 0; index < ports.size(); ++index)
    b.give(ports[index], b.symbol(graph.node(id).outputs[index]));
}

// The kernel of its gradient gives those of the queries, the keys and the values together.
Operator attention_operator() {
  Operator op = fused("FusedAttention");
  op.gradient = [](Backward& b) { differentiate_body(b, "FusedAttentionGradient", 3); };
  return op;
}

const OperatorFamily family{"The engine's own", {attention_operator(), fused("FusedAttentionGradient")}};

}  // namespace
}  // namespace actorflow
