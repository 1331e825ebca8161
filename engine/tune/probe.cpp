#include "engine/tune/probe.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

// The rules of control flow and of recurrent layers refuse some nodes, which must not stop a tuning.
bool passes_gradients(const Node& node) {
  if (operator_of(node).control || has_trait(node, Trait::recurrent)) return false;
  const auto& rule = operator_of(node).gradient;
  const auto* function = rule.target<void (*)(Backward&)>();
  return rule && (function == nullptr || *function != no_gradient);
}

// The results of the nodes with weights, and what the other tunable nodes read.
std::vector<ValueId> changed_tensors(const Graph& graph, const Tunables& tunables, NodeId id) {
  if (tunables.has_weights(id)) return graph.node(id).outputs;
  std::vector<ValueId> tensors;
  for (Use use : tunables.rounded_inputs(id)) tensors.push_back(graph.node(id).inputs[use.port]);
  return tensors;
}

// The gradients of the sources. For the walk, the nodes that pass none on are cut off from their inputs.
std::vector<ValueId> gradients_at(Graph& graph, const std::vector<Seed>& seeds,
                                  const std::vector<ValueId>& sources) {
  std::map<Use, ValueId> cut;
  for (NodeId id : graph.order()) {
    if (id == graph.output_node() || passes_gradients(graph.node(id))) continue;
    for (int32_t port = 0; ValueId input : graph.node(id).inputs) cut[{id, port++}] = input;
  }
  for (const auto& [use, input] : cut) graph.set_input(use, absent);
  std::vector<ValueId> gradients = differentiate(graph, seeds, sources);
  for (const auto& [use, input] : cut) graph.set_input(use, input);
  return gradients;
}

// Scaled so that errors come out relative to the tensor's norm.
ValueId random_direction(Graph& graph, ValueId like, double squared_norm) {
  const double scale = squared_norm > 0 ? 1 / std::sqrt(squared_norm) : 1;
  return add_inferred(graph, graph.value(like).name + "/direction", "RandomNormalLike", {like},
                      {{"scale", scale}});
}

// Where a lowering changes the model: `tensor` has the gradient, and `source` is the tensor that is rounded.
struct Change {
  ValueId tensor, source;
};

// A reader gets its own copy of each input, since the other readers' gradients are not its business.
std::vector<Change> changes_of(Graph& graph, const Tunables& tunables, NodeId id) {
  if (tunables.has_weights(id)) return {{graph.node(id).outputs[0], graph.node(id).outputs[0]}};
  std::vector<Change> changes;
  for (Use use : tunables.rounded_inputs(id)) {
    const ValueId input = graph.node(id).inputs[use.port];
    changes.push_back({add_inferred(graph, graph.value(input).name + "/copy", "Identity", {input}), input});
    graph.set_input(use, changes.back().tensor);
  }
  return changes;
}

ValueId lowered_twin(Graph& graph, Lowerer& lowerer, NodeId id, Lowering lowering) {
  Node twin = graph.node(id);
  const ValueId result = twin.outputs[0] = graph.add_value(twin.name + "/twin");
  lowerer.lower_factors(graph.add_node(std::move(twin)), lowering);
  return result;
}

}  // namespace

std::set<ValueId> judged_tensors(const Graph& graph, const Tunables& tunables, bool follows_gradients) {
  std::vector<ValueId> sources;
  for (NodeId id : tunables.nodes())
    std::ranges::copy(changed_tensors(graph, tunables, id), std::back_inserter(sources));
  if (!follows_gradients) return {sources.begin(), sources.end()};
  const std::vector<bool> varies = varying_with(graph, sources);
  std::set<ValueId> judged, reached;
  for (NodeId id : graph.order() | std::views::reverse) {
    const Node& node = graph.node(id);
    bool is_reached = id == graph.output_node();
    for (ValueId output : node.outputs) {
      if (output == absent || !varies[output] || graph.value(output).uses.empty()) continue;
      if (!reached.contains(output)) judged.insert(output);
      is_reached = passes_gradients(node);
    }
    for (ValueId input : node.inputs) {
      if (!is_reached || input == absent || !varies[input]) continue;
      reached.insert(input);
      if (id == graph.output_node()) judged.insert(input);
    }
  }
  return judged;
}

ErrorProbe make_probe(Graph graph, const Tunables& tunables, const Estimates& estimates,
                      const std::map<ValueId, double>& norms, bool follows_gradients,
                      Calibration& calibration) {
  std::map<NodeId, std::vector<Change>> changes;
  std::vector<ValueId> sources;
  for (NodeId id : tunables.nodes()) {
    for (const Change& change : changes[id] = changes_of(graph, tunables, id))
      sources.push_back(change.tensor);
  }
  std::vector<Seed> seeds;
  seeds.reserve(norms.size());
  std::map<ValueId, ValueId> directions, gradients;
  for (const auto& [id, norm] : norms)
    seeds.push_back({id, directions[id] = random_direction(graph, id, norm)});
  if (follows_gradients) {
    for (size_t index = 0; ValueId gradient : gradients_at(graph, seeds, sources))
      gradients[sources[index++]] = gradient;
  }

  ErrorProbe probe;
  Lowerer lowerer(graph, calibration);
  for (const auto& [lowering, by_node] : estimates) {
    for (NodeId id : tunables.nodes()) {
      if (lowering == Lowering::float32 || !by_node[id].is_offered) continue;
      const std::string name = fmt::format("{}/{}", graph.node(id).name, lowering);
      std::vector<ValueId> terms;
      for (const auto& [tensor, source] : changes[id]) {
        ValueId gradient = follows_gradients ? gradients.at(tensor) : absent;
        if (gradient == absent && directions.contains(source)) gradient = directions.at(source);
        if (gradient == absent) continue;
        const ValueId changed = tunables.has_weights(id) ? lowered_twin(graph, lowerer, id, lowering)
                                                         : lowerer.rounded(source, lowering);
        const ValueId weighed =
            graph.add_op(name, "Mul", {graph.add_op(name, "Sub", {changed, source}), gradient});
        terms.push_back(graph.add_op(name, "ReduceSum", {weighed}, {{"keepdims", 0}}));
      }
      if (terms.empty()) continue;
      graph.add_output(name, graph.add_op(name, "Sum", std::move(terms)));
      probe.subjects.emplace_back(lowering, id);
    }
  }
  probe.graph = std::move(graph);
  return probe;
}

}  // namespace actorflow
