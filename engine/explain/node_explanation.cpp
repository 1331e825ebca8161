// Retells one node's negotiation from the finished plan.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/explain/explanation.hpp"
#include "engine/explain/fused_modules.hpp"
#include "engine/graph/listing.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/place/placement.hpp"
#include "engine/plan/origin.hpp"
#include "engine/plan/plan.hpp"
#include "engine/plan/routes.hpp"
#include "engine/plan/tuning_notes.hpp"

namespace actorflow {
namespace {

// A tensor between the node and its neighbours, with the conversions on it taken away again.
struct Edge {
  ValueId value;
  std::vector<Use> consumers;
};

// Those of a fused node's members, other than its own.
std::set<std::string> fused_modules(const Node& node) {
  if (!node.body) return {};
  std::set<std::string> modules;
  for (NodeId id : node.body->order()) {
    modules.insert(node.body->node(id).module);
    modules.merge(fused_modules(node.body->node(id)));
  }
  modules.erase(node.module);
  modules.erase("");
  return modules;
}

class NodeExplanation {
 public:
  /// `is_placing` says that the plan is that of the round which settled shardings.
  NodeExplanation(const Plan& plan, NodeId id, bool is_placing = false)
      : plan_(plan),
        graph_(plan.graph),
        id_(id),
        node_(graph_.node(id)),
        is_placing_(is_placing),
        unit_(is_placing ? "ps" : "ns") {
    std::set<ValueId> values;
    for (const auto* ports : {&node_.inputs, &node_.outputs}) {
      for (ValueId value : *ports) {
        if (graph_.producer(value) != nullptr && values.insert(origin(plan_, value)).second)
          edges_.push_back({origin(plan_, value), consumers(origin(plan_, value))});
      }
    }
  }

  std::string text() const {
    std::string text = fmt::format("{} {} {}.\n", node_, is_placing_ ? "is" : "runs", title(chosen()));
    if (node_.body)
      text += fmt::format("It fuses {}.{}\n", fmt::join(member_names(node_), ", "),
                          fused_modules_line(fused_modules(node_)));
    if (plan_.graph.node(id_).is_conversion)
      return text + "It was added because the two ends of an edge agreed on different forms.\n";
    text += "\nIt offered:\n";
    const Candidates& candidates = *plan_.agreement.candidates[id_];
    for (const Candidate& candidate : candidates.usable) {
      text += fmt::format("  {} {}, {} {}: {} -> {}\n      {}\n", &candidate == &chosen() ? '*' : ' ',
                          title(candidate), candidate.cost, unit_, joined(candidate.inputs, ", "),
                          joined(candidate.outputs, ", "), verdict(candidate));
    }
    text += "\nIts neighbours answered:\n";
    for (const Edge& edge : edges_) text += answers(edge);
    if (!candidates.rejected.empty()) text += "\nRejected before negotiation:\n";
    for (const Rejection& rejection : candidates.rejected)
      text += fmt::format("    {}: {}\n", title(rejection), rejection.reason);
    return text;
  }

 private:
  const Candidate& chosen() const { return plan_.kernel(id_); }

  std::string named(const Form& form) const {
    return is_placing_ ? format_as(form.sharding) : format_as(form);
  }

  std::string joined(const auto& forms, std::string_view separator) const {
    Texts names;
    for (const Form& form : forms) names.push_back(named(form));
    return fmt::format("{}", fmt::join(names, separator));
  }

  std::string title(const auto& offer) const {
    return is_placing_ ? offer.kernel : fmt::format("{} ({})", offer.kernel, offer.provider);
  }

  std::vector<Use> consumers(ValueId value) const {
    std::vector<Use> found;
    for (Use use : graph_.value(value).uses) {
      if (plan_.graph.node(use.node).is_conversion) {
        std::ranges::copy(consumers(graph_.node(use.node).outputs[0]), std::back_inserter(found));
      } else if (is_negotiated(graph_, use)) {
        found.push_back(use);
      }
    }
    return found;
  }

  // What the edge would cost if this node took `candidate` and its neighbours kept their choices.
  Cost conversion_cost(const Edge& edge, const Candidate& candidate) const {
    const auto kernel = [&](NodeId id) -> const Candidate& {
      return id == id_ ? candidate : plan_.kernel(id);
    };
    const Value& value = graph_.value(edge.value);
    std::set<Form> wanted;
    for (Use use : edge.consumers) wanted.insert(kernel(use.node).inputs[use.port]);
    Cost cost = 0;
    for (const Form& form : wanted)
      cost += route_cost(value.facts, kernel(value.producer).outputs[output_port(graph_, edge.value)], form);
    return cost;
  }

  std::string verdict(const Candidate& candidate) const {
    if (&candidate == &chosen()) return "chosen";
    Cost total = candidate.cost - chosen().cost;
    Texts parts{fmt::format("{:+} {} for the kernel", total, unit_)};
    for (const Edge& edge : edges_) {
      const Cost extra = conversion_cost(edge, candidate) - conversion_cost(edge, chosen());
      if (extra != 0)
        parts.push_back(fmt::format("{:+} {} to convert '{}'", extra, unit_, graph_.value(edge.value).name));
      total += extra;
    }
    const std::string outcome =
        total > 0    ? fmt::format("lost by {} {}", total, unit_)
        : total == 0 ? "tied, and came later in the providers' order"
                     : fmt::format("would save {} {}, but the greedy choice was kept", -total, unit_);
    return fmt::format("{}: {}", outcome, fmt::join(parts, ", "));
  }

  std::string forms_offered(NodeId id, std::vector<Form> Candidate::* side, size_t port) const {
    std::set<Form> forms;
    for (const Candidate& candidate : plan_.agreement.candidates[id]->usable)
      forms.insert((candidate.*side)[port]);
    return fmt::format("{}, and settled on {}", joined(forms, " or "), named((plan_.kernel(id).*side)[port]));
  }

  std::string answers(const Edge& edge) const {
    const Value& value = graph_.value(edge.value);
    if (value.producer != id_) {
      return fmt::format("    {} could give '{}' as {}\n", graph_.node(value.producer), value.name,
                         forms_offered(value.producer, &Candidate::outputs, output_port(graph_, edge.value)));
    }
    std::string text;
    for (Use use : edge.consumers) {
      text += fmt::format("    {} could take '{}' as {}\n", graph_.node(use.node), value.name,
                          forms_offered(use.node, &Candidate::inputs, use.port));
    }
    return text;
  }

  const Plan& plan_;
  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  bool is_placing_;
  std::string_view unit_;
  std::vector<Edge> edges_;
};

NodeId node_holding(const Plan& plan, const std::string& name) {
  if (const NodeId id = plan.graph.find_node(name); id != absent) return id;
  const auto fused = std::ranges::find_if(plan.order, [&](NodeId id) {
    const Subgraph& body = plan.graph.node(id).body;
    return body && body->find_node(name) != absent;
  });
  return fused == plan.order.end() ? absent : *fused;
}

std::string placing_explanation(const Plan& plan, const std::string& name) {
  if (!plan.placement || plan.placement->ranks == 1) return "";
  const NodeId id = plan.placement->round.graph.find_node(name);
  if (id == absent) return "";
  return fmt::format("Between {} tensor-parallel ranks, {}", plan.placement->ranks,
                     NodeExplanation(plan.placement->round, id, true).text());
}

}  // namespace

std::string explain_node(const Plan& plan, const std::string& name) {
  const NodeId id = node_holding(plan, name);
  Texts parts{tuning_note(plan.graph, name), placing_explanation(plan, name),
              id == absent ? "" : NodeExplanation(plan, id).text()};
  std::erase(parts, "");
  if (parts.empty()) {
    for (NodeId member : plan.order) {
      const Node& node = plan.graph.node(member);
      const auto matches = [&](const std::string& module) { return module_matches(name, module); };
      if (matches(node.module) || std::ranges::any_of(fused_modules(node), matches))
        parts.push_back(explain_node(plan, node.name));
    }
  }
  if (!parts.empty()) return fmt::format("{}", fmt::join(parts, "\n"));
  fail(
      "the plan has no node '{}'; it may have been folded away, and the table of the plan lists those that "
      "remain",
      name);
}

}  // namespace actorflow
