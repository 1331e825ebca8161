#include "engine/place/shardings.hpp"

#include <algorithm>

#include "engine/mesh/parameters.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/operator.hpp"
#include "engine/place/placement.hpp"
#include "engine/plan/phases.hpp"

namespace actorflow {
namespace {

bool is_replicated(std::optional<Sharding> sharding) {
  return sharding && (sharding->kind == Sharding::replicated || sharding->kind == Sharding::fanned_out);
}

class Deduction {
 public:
  explicit Deduction(const Plan& plan)
      : found(plan.graph.value_limit(), Sharding{}),
        plan_(plan),
        graph_(plan.graph),
        gradients_(gradient_names(graph_)) {}

  void run() {
    const std::vector<Phase> phases = phases_of(graph_);
    for (NodeId id : plan_.order) {
      for (size_t port = 0; ValueId output : graph_.node(id).outputs) {
        if (output != absent) found[output] = sharding_at(id, port, phases[id]);
        ++port;
      }
    }
  }

  std::vector<std::optional<Sharding>> found;

 private:
  std::optional<Sharding> sharding_at(NodeId id, size_t port, Phase phase) const {
    const Node& node = graph_.node(id);
    const Value& value = graph_.value(node.outputs[port]);
    if (has_trait(node, Trait::parameter)) return ParameterInfo(node).sharding;
    if (plan_.graph.node(id).is_conversion) return found[node.inputs[0]];
    if (operator_of(node).kind == Kind::collective && node.attributes.has("position"))
      return found[node.inputs[port]];
    if (!node.is_backward() || value.facts.value) return plan_.placement->sharding_of(value.name);
    if (node.name.starts_with("Recomputed/"))
      return plan_.placement->sharding_of(value.name.substr(value.name.find('/') + 1));
    const bool is_collective = operator_of(node).kind == Kind::collective;
    if (is_collective && node.attributes.text("group") == "tensor" && node.op != "ReduceScatter")
      return Sharding{};
    if (const auto of = gradients_.find(value.name); of != gradients_.end())
      return gradient_sharding(plan_.placement->sharding_of(of->second[0]));
    const bool keeps_ports =
        has_trait(node, Trait::accumulates) || (phase == Phase::update && value.facts.nominal_count() > 1);
    if (keeps_ports) return found[node.inputs[port]];
    const bool is_alike = !is_collective || phase == Phase::update;
    return is_alike && node.op != "TakeShard" &&
                   std::ranges::all_of(
                       node.inputs,
                       [&](ValueId input) { return input == absent || is_replicated(found[input]); })
               ? std::optional(Sharding{})
               : std::nullopt;
  }

  const Plan& plan_;
  const Graph& graph_;
  std::map<std::string, Texts> gradients_;
};

}  // namespace

Sharding gradient_sharding(Sharding tensor) {
  if (tensor.kind == Sharding::fanned_out) return {Sharding::partial};
  return tensor.kind == Sharding::partial ? Sharding{} : tensor;
}

std::vector<std::optional<Sharding>> shardings_in(const Plan& plan) {
  Deduction deduction(plan);
  deduction.run();
  return std::move(deduction.found);
}

}  // namespace actorflow
