#include "engine/place/experts.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/ops/inference.hpp"
#include "engine/passes/passes.hpp"
#include "engine/place/node_sharding.hpp"

namespace actorflow {
namespace {

// Takes the nodes in order. A row stays with its expert for as long as they work on each row alone.
class ExpertSplitter {
 public:
  ExpertSplitter(Graph& graph, int64_t ranks) : graph_(graph), ranks_(ranks) {}

  void visit(NodeId id) {
    Node node = graph_.node(id);
    if (node.op == "ExpertLinear") return split_linear(id, std::move(node));
    const auto first =
        std::ranges::find_if(node.inputs, [&](ValueId input) { return routed_.contains(input); });
    if (first == node.inputs.end()) return;
    const Routes* routes = routed_.at(*first).routes;
    if (!works_on_routed_rows(id, routes)) {
      for (ValueId input : node.inputs) bring_back(input);
      return;
    }
    for (ValueId& input : node.inputs) {
      if (routed_.contains(input)) input = routed_.at(input).rows;
    }
    compute_on_routed_rows(id, std::move(node), routes);
  }

  bool has_found_experts() const { return !routes_.empty(); }

 private:
  /// As the operator ExpertRoutes gives them, but the choices are those that have arrived.
  struct Routes {
    ValueId sources, choices, slots;
  };
  struct Routed {
    ValueId rows;
    const Routes* routes;
  };

  Attributes across_ranks() const { return {{"group", "expert"}, {"size", ranks_}}; }

  void split_linear(NodeId id, Node node) {
    const Dims dims = graph_.value(node.inputs[1]).facts.dims.value();
    if (!own_experts_.contains(node.inputs[1])) {
      check(dims[0].is_fixed() && dims[0].size() % ranks_ == 0,
            "--experts {} does not divide the {} experts of {}", ranks_, dims[0], node);
      own_experts_[node.inputs[1]] = own_experts(node.inputs[1]);
    }
    node.inputs[1] = own_experts_.at(node.inputs[1]);
    const Routes& routes =
        routes_for(node.inputs[2], graph_.value(node.inputs[1]).facts.dims.value()[0].size());
    node.inputs[0] = sent(node.inputs[0], routes);
    node.inputs[2] = routes.choices;
    compute_on_routed_rows(id, std::move(node), &routes);
  }

  ValueId own_experts(ValueId weights) {
    const NodeId id = graph_.value(weights).producer;
    if (id == absent) {
      Composer composer(graph_, graph_.value(weights).name);
      Attributes attributes = across_ranks();
      set_split(attributes, {Sharding::split});
      return composer.op("TakeShard", {composer.symbol(weights)}, attributes).id;
    }
    const Node& node = graph_.node(id);
    const bool has_other_uses = std::ranges::any_of(graph_.value(weights).uses, [&](Use use) {
      return graph_.node(use.node).op != "FanOut" &&
             (graph_.node(use.node).op != "ExpertLinear" || use.port != 1);
    });
    check<Unsupported>(!has_other_uses && (node.op == "Parameter" || node.op == "FanOut"),
                       "--experts is not possible: '{}' is not a parameter that only the experts read",
                       graph_.value(weights).name);
    if (node.op == "FanOut") {
      own_experts(node.inputs[0]);
    } else if (ParameterInfo info(node); info.experts == 1) {
      info.experts = ranks_;
      info.shape[0] /= ranks_;
      graph_.attributes(id) = info.attributes();
    }
    refresh_facts(graph_, id);
    return weights;
  }

  const Routes& routes_for(ValueId choices, int64_t experts) {
    const auto [entry, is_new] = routes_.try_emplace({choices, experts});
    if (!is_new) return entry->second;
    bring_back(choices);
    Composer composer(graph_, graph_.value(choices).name);
    const Symbol chosen = composer.symbol(choices);
    const Attributes attributes{{"size", ranks_}, {"experts", experts}};
    const Symbol loads =
        composer.op("AllGather", {composer.op("ExpertLoad", {chosen}, attributes)}, across_ranks());
    const auto lists = composer.op_with_outputs(3, "ExpertRoutes", {chosen, loads}, attributes);
    return entry->second = {lists[0].id, composer.op("AllToAll", {lists[1]}, across_ranks()).id, lists[2].id};
  }

  ValueId sent(ValueId rows, const Routes& routes) {
    if (const auto found = routed_.find(rows); found != routed_.end() && found->second.routes == &routes)
      return found->second.rows;
    const auto [entry, is_new] = sent_.try_emplace({rows, &routes});
    if (!is_new) return entry->second;
    bring_back(rows);
    Composer composer(graph_, graph_.value(rows).name + "/dispatch");
    const Symbol slots = composer.op("Gather", {composer.symbol(rows), composer.symbol(routes.sources)});
    return entry->second = composer.op("AllToAll", {slots}, across_ranks()).id;
  }

  // The model's own tensor gets a producer again only if a node needs it at home.
  void compute_on_routed_rows(NodeId id, Node node, const Routes* routes) {
    for (ValueId& output : node.outputs) {
      if (output == absent) continue;
      const ValueId rows = graph_.add_value(graph_.value(output).name + "/routed");
      routed_[std::exchange(output, rows)] = {rows, routes};
    }
    graph_.replace_node(id, std::move(node));
    refresh_facts(graph_, id);
  }

  void bring_back(ValueId id) {
    const auto found = routed_.find(id);
    if (found == routed_.end() || graph_.producer(id) != nullptr) return;
    const std::string name = graph_.value(id).name + "/combine";
    Composer composer(graph_, name);
    const Symbol slots = composer.op("AllToAll", {composer.symbol(found->second.rows)}, across_ranks());
    graph_.add_node({name, "Gather", {slots.id, found->second.routes->slots}, {id}});
  }

  // So it does if it could split axis 0 of just the routed inputs, as it is, and the others are constants.
  bool works_on_routed_rows(NodeId id, const Routes* routes) const {
    const Node& node = graph_.node(id);
    if (node.op == "FanOut") return true;
    size_t ports = node.outputs.size();
    for (ValueId input : node.inputs) {
      const auto found = routed_.find(input);
      if (found == routed_.end() ? graph_.producer(input) != nullptr : found->second.routes != routes)
        return false;
      if (found != routed_.end()) ++ports;
    }
    const auto splits_rows = [&](ShardedAxis sharded) {
      return sharded.axis == 0 && sharded.scale == 1 &&
             (sharded.is_output || routed_.contains(value_at(node, sharded)));
    };
    return std::ranges::any_of(strategies_of(graph_, id, std::vector<bool>(node.inputs.size()), true),
                               [&](const Strategy& strategy) {
                                 return !strategy.rewrite && strategy.sharded_axes.size() == ports &&
                                        std::ranges::all_of(strategy.sharded_axes, splits_rows);
                               });
  }

  Graph& graph_;
  int64_t ranks_;
  /// By the choices, and the number of experts on each rank.
  std::map<std::pair<ValueId, int64_t>, Routes> routes_;
  /// Each by the model's own tensor.
  std::map<ValueId, Routed> routed_;
  std::map<ValueId, ValueId> own_experts_;
  std::map<std::pair<ValueId, const Routes*>, ValueId> sent_;
};

}  // namespace

void split_experts(Graph& graph, int ranks) {
  ExpertSplitter splitter(graph, ranks);
  for (NodeId id : graph.order()) splitter.visit(id);
  check(splitter.has_found_experts(),
        "--experts {} is not possible: the model has no mixture of experts (no ExpertLinear node)", ranks);
  remove_dead_nodes(graph);
}

}  // namespace actorflow
