#include "engine/place/node_sharding.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/plan/node_candidates.hpp"
#include "engine/plan/resharding.hpp"

namespace actorflow {
namespace {

// Takes the nodes in order, so each finds its inputs at one rank's shapes.
class Rewriter {
 public:
  Rewriter(Graph& graph, const ParallelLayout& layout, Group group)
      : graph_(graph),
        group_(group),
        ranks_(layout.size(group)),
        is_sequence_parallel_(layout.sequence_parallel) {}

  void place(NodeId id, const NodeSharding& chosen) {
    OwnPart part(graph_, id, format_as(group_), ranks_);
    for (size_t port = 0; port < chosen.outputs.size(); ++port)
      note(part.node.outputs[port], chosen.outputs[port]);
    if (id == graph_.input_node()) return;
    if (operator_of(part.node).kind == Kind::reads_shape) {
      report_whole_sizes(part);
    } else {
      for (size_t port = 0; ValueId& input : part.node.inputs)
        input = converted(part, input, chosen.inputs[port++]);
    }
    if (chosen.strategy) {
      if (!chosen.inputs.empty()) part.input_sharding = chosen.inputs[0];
      part.output_sharding = chosen.outputs[0];
      if (chosen.strategy->rewrite) chosen.strategy->rewrite(part);
      if (has_trait(part.node, Trait::parameter)) split_parameter(part);
    }
    part.commit();
  }

  std::unordered_map<std::string, Sharding> shardings;

 private:
  Sharding sharding_of(ValueId id) const {
    const auto entry = shardings.find(graph_.value(id).name);
    return entry == shardings.end() ? Sharding{} : entry->second;
  }

  void note(ValueId id, Sharding sharding) {
    if (id != absent && sharding != Sharding{}) shardings[graph_.value(id).name] = sharding;
  }

  void split_parameter(OwnPart& part) const {
    ParameterInfo info(part.node);
    info.sharding = part.output_sharding;
    info.shape[info.sharding.axis] /= ranks_;
    part.node.attributes = info.attributes();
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

  // Where tokens are split, an all-gather or a reduce-scatter takes the place of two hops.
  std::vector<Hop> route(const Facts& facts, Sharding from, Sharding to) const {
    const Form wanted{.dtype = facts.dtype, .sharding = to};
    std::vector<Hop> hops = resharding_route(facts, {.dtype = facts.dtype, .sharding = from}, wanted);
    if (group_ == Group::context) {
      if (from.kind == Sharding::split) hops[0].op = "GatherShards";
    } else if (is_sequence_parallel_) {
      if (from.kind == Sharding::split && to.kind == Sharding::fanned_out) return {{"GatherShards", wanted}};
      if (from.kind == Sharding::partial && to.kind == Sharding::split) return {{"ScatterShards", wanted}};
    }
    return hops;
  }

  // Consumers that want the same share the conversions.
  ValueId converted(const OwnPart& part, ValueId id, Sharding wanted) {
    if (id == absent || sharding_of(id) == wanted) return id;
    for (const Hop& hop : route(graph_.value(id).facts, sharding_of(id), wanted)) {
      const auto [entry, is_new] = made_.try_emplace({id, hop.to.sharding});
      if (is_new) entry->second = add_hop(part, id, hop);
      id = entry->second;
      note(id, hop.to.sharding);
    }
    return id;
  }

  ValueId add_hop(const OwnPart& part, ValueId from, const Hop& hop) {
    const auto add = [&](std::string_view op, std::vector<ValueId> inputs, Sharding split) {
      return add_inferred(graph_, fmt::format("{}/{}", graph_.value(from).name, op), std::string(op),
                          std::move(inputs), part.across_ranks(split));
    };
    const ValueId result =
        add(hop.op, {from}, hop.op == "GatherShards" ? sharding_of(from) : hop.to.sharding);
    return hop.op == "AllGather" ? add("JoinShards", {result, from}, sharding_of(from)) : result;
  }

  Graph& graph_;
  Group group_;
  int64_t ranks_;
  bool is_sequence_parallel_;
  std::map<std::pair<ValueId, Sharding>, ValueId> made_;
};

}  // namespace

std::vector<Strategy> strategies_of(const Graph& graph, NodeId id, std::vector<bool> weights,
                                    bool splits_tokens) {
  const Node& node = graph.node(id);
  const Operator& op = operator_of(node);
  // A writer needs the parameter itself, and not a gathered copy.
  const auto is_overwritten = [&](Use use) {
    return graph.node(use.node).op == "Overwrite" && use.port == 0;
  };
  const bool splits_anyhow = op.kind == Kind::elementwise ||
                             (has_trait(node, Trait::parameter) && !splits_tokens &&
                              std::ranges::none_of(graph.value(node.outputs[0]).uses, is_overwritten));
  if (node.body || (!op.sharding && !splits_anyhow)) return {};
  const Site site = site_of(graph, id);
  Placing placing(site, std::move(weights));
  placing.splits_tokens = splits_tokens;
  try {
    if (op.sharding) {
      op.sharding(placing);
    } else {
      rules::split_elementwise(placing);
    }
  } catch (const Site::NotYetKnown&) {
    return {};
  }
  return std::move(placing.strategies);
}

NodeSharding::NodeSharding(const Graph& graph, const Node& node, const Strategy& strategy, int64_t length)
    : NodeSharding(node) {
  this->strategy = strategy;
  if (strategy.addend && input_at(node, *strategy.addend) != absent)
    inputs[*strategy.addend].kind = Sharding::partial;
  if (strategy.result == Strategy::summands) std::ranges::fill(outputs, Sharding{Sharding::partial});
  for (ShardedAxis sharded : strategy.sharded_axes) {
    const Dim size = graph.value(value_at(node, sharded)).facts.dims.value()[sharded.axis];
    (sharded.is_output ? outputs : inputs)[sharded.port] =
        split_into_runs(sharded.axis, size, length * sharded.scale).value();
  }
}

std::unordered_map<std::string, Sharding> apply_shardings(Graph& graph, const NodeShardings& shardings,
                                                          const ParallelLayout& layout, Group group) {
  Rewriter rewriter(graph, layout, group);
  for (NodeId id : graph.order())
    in_context([&] { return fmt::format("splitting {}", graph.node(id)); },
               [&] { rewriter.place(id, shardings.at(id)); });
  return std::move(rewriter.shardings);
}

}  // namespace actorflow
