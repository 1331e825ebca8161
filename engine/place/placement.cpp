#include "engine/place/placement.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"
#include "engine/options/train_options.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/plan/resharding.hpp"

namespace actorflow {
namespace {

// Takes the nodes in order, so each finds its inputs at one rank's shapes.
class Rewriter {
 public:
  Rewriter(Graph& graph, const PlacingRound& round, Placement& placement)
      : graph_(graph), round_(round), placement_(placement), ranks_(round.ranks()) {}

  void place(NodeId id) {
    const Candidate& chosen = placement_.round.kernel(id);
    OwnPart part(graph_, id, ranks_);
    for (size_t port = 0; port < chosen.outputs.size(); ++port)
      note(part.node.outputs[port], chosen.outputs[port].sharding);
    if (id == graph_.input_node()) return;
    if (part.node.op == "Shape" || part.node.op == "Size") {
      report_whole_sizes(part);
    } else {
      for (size_t port = 0; ValueId& input : part.node.inputs)
        input = converted(input, chosen.inputs[port++]);
    }
    if (const Strategy* strategy = round_.strategy(id, placement_.round.agreement.choices[id])) {
      if (!chosen.inputs.empty()) part.input_sharding = chosen.inputs[0].sharding;
      part.output_sharding = chosen.outputs[0].sharding;
      if (strategy->rewrite) strategy->rewrite(part);
      if (has_trait(part.node, Trait::parameter)) split_parameter(part);
    }
    part.commit();
  }

  bool has_split_a_parameter() const { return has_split_a_parameter_; }

 private:
  Sharding sharding_of(ValueId id) const { return placement_.sharding_of(graph_.value(id).name); }

  void note(ValueId id, Sharding sharding) {
    if (id != absent && sharding != Sharding{}) placement_.shardings[graph_.value(id).name] = sharding;
  }

  void split_parameter(OwnPart& part) {
    ParameterInfo info(part.node);
    info.sharding = part.output_sharding;
    info.shape[info.sharding.axis] /= ranks_;
    part.node.attributes = info.attributes();
    has_split_a_parameter_ = true;
  }

  // What a model computes from sizes must not depend on the split.
  void report_whole_sizes(OwnPart& part) const {
    const Sharding sharding = sharding_of(part.node.inputs[0]);
    if (sharding.kind != Sharding::split) return;
    int64_t position = 0;
    if (part.node.op == "Shape") {
      const int64_t rank = part.input(0).rank();
      const auto bound = [&](std::string_view name, int64_t fallback) {
        const int64_t axis = part.node.attributes.integer(name, fallback);
        return axis < 0 ? std::max<int64_t>(axis + rank, 0) : axis;
      };
      position = sharding.axis - bound("start", 0);
      if (position < 0 || sharding.axis >= bound("end", rank)) return;
    }
    part.then("ScaleSize", {}, {{"position", position}, {"factor", ranks_}});
  }

  // Consumers that want the same share the conversions.
  ValueId converted(ValueId id, const Form& wanted) {
    if (id == absent || sharding_of(id) == wanted.sharding) return id;
    const Facts& facts = graph_.value(id).facts;
    for (const Hop& hop :
         resharding_route(facts, {.dtype = facts.dtype, .sharding = sharding_of(id)}, wanted)) {
      const auto [entry, is_new] = made_.try_emplace({id, hop.to.sharding});
      if (is_new) entry->second = add_hop(id, hop);
      id = entry->second;
      note(id, hop.to.sharding);
    }
    return id;
  }

  ValueId add_hop(ValueId from, const Hop& hop) {
    const auto add = [&](std::string_view op, std::vector<ValueId> inputs, Sharding split) {
      Attributes attributes{{"group", "tensor"}, {"size", ranks_}};
      if (split.kind == Sharding::split) set_split(attributes, split);
      return add_inferred(graph_, fmt::format("{}/{}", graph_.value(from).name, op), std::string(op),
                          std::move(inputs), attributes);
    };
    const ValueId result = add(hop.op, {from}, hop.to.sharding);
    return hop.op == "AllGather" ? add("JoinShards", {result, from}, sharding_of(from)) : result;
  }

  Graph& graph_;
  const PlacingRound& round_;
  Placement& placement_;
  int64_t ranks_;
  std::map<std::pair<ValueId, Sharding>, ValueId> made_;
  bool has_split_a_parameter_ = false;
};

std::shared_ptr<Placement> placement_of(Plan& plan, int ranks) {
  return std::make_shared<Placement>(
      ranks,
      Plan{.graph = plan.graph, .agreement = std::exchange(plan.agreement, {}), .order = plan.graph.order()});
}

}  // namespace

std::unique_ptr<const PlacingRound> begin_placing(Plan& plan) {
  const int ranks = plan.options.training->layout.tensor;
  if (ranks > 1) return std::make_unique<const PlacingRound>(plan.graph, ranks);
  plan.placement = placement_of(plan, ranks);
  return nullptr;
}

void apply_placement(Plan& plan, const PlacingRound& round) {
  const auto placement = placement_of(plan, round.ranks());
  Rewriter rewriter(plan.graph, round, *placement);
  for (NodeId id : placement->round.order)
    in_context([&] { return fmt::format("splitting {}", plan.graph.node(id)); }, [&] { rewriter.place(id); });
  check(rewriter.has_split_a_parameter(),
        "--tensor {} is not possible: each weight that it divides is also needed whole; use --tensor 1",
        round.ranks());
  plan.placement = placement;
}

}  // namespace actorflow
