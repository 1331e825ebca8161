#include "engine/place/placement.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/options/train_options.hpp"
#include "engine/place/experts.hpp"
#include "engine/place/tokens.hpp"

namespace actorflow {
namespace {

// Each context-parallel rank ends with a summand of the loss, as each data-parallel one does.
std::shared_ptr<const Placement> split_context(Graph& graph, const ParallelLayout& layout) {
  const auto placement = std::make_shared<Placement>(layout.tensor);
  if (layout.context == 1) return placement;
  placement->before_context = std::make_shared<const Graph>(graph);
  NodeShardings shardings = split_tokens(graph, layout.context, fmt::format("--context {}", layout.context));
  std::ranges::fill(shardings.at(graph.output_node()).inputs, Sharding{Sharding::partial});
  placement->context_shardings = apply_shardings(graph, shardings, layout, Group::context);
  return placement;
}

bool has_split_parameter(const Graph& graph) {
  return std::ranges::any_of(parameter_nodes(graph), [&](NodeId id) {
    return ParameterInfo(graph.node(id)).sharding.kind == Sharding::split;
  });
}

void finish_placing(Plan& plan, const PlacingRound* round) {
  const ParallelLayout& layout = plan.options.training->layout;
  const auto placement = std::make_shared<Placement>(*plan.placement);
  placement->round = {
      .graph = plan.graph, .agreement = std::exchange(plan.agreement, {}), .order = plan.graph.order()};
  if (round != nullptr) {
    const NodeShardings shardings =
        round->shardings(placement->round.agreement.choices, layout.sequence_parallel);
    placement->shardings = apply_shardings(plan.graph, shardings, layout, Group::tensor);
    check(has_split_parameter(plan.graph),
          "--tensor {} is not possible: each weight that it divides is also needed whole; use --tensor 1",
          layout.tensor);
  }
  if (layout.experts > 1) split_experts(plan.graph, layout.experts);
  plan.placement = placement;
}

}  // namespace

std::unique_ptr<const PlacingRound> begin_placing(Plan& plan) {
  const ParallelLayout& layout = plan.options.training->layout;
  plan.placement = split_context(plan.graph, layout);
  if (layout.tensor > 1) return std::make_unique<const PlacingRound>(plan.graph, layout.tensor);
  finish_placing(plan, nullptr);
  return nullptr;
}

void apply_placement(Plan& plan, const PlacingRound& round) { finish_placing(plan, &round); }

}  // namespace actorflow
