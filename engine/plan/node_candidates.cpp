#include "engine/plan/node_candidates.hpp"

#include <algorithm>
#include <utility>

#include "engine/kernels/gpu_placement.hpp"
#include "engine/kernels/layout_vote.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/kernels/selection.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/ops/inference.hpp"
#include "engine/plan/greedy.hpp"

namespace actorflow {
namespace {

std::shared_ptr<const Candidates> only(Candidate candidate) {
  return std::make_shared<const Candidates>(Candidates{{std::move(candidate)}, {}});
}

// What the members of a fused node would cost on their own, when its inputs arrive in given forms.
class Members {
 public:
  Members(const Graph& body, const QueryContext& context)
      : body_(body), target_(context.options.target), table_(body.node_limit()) {
    for (NodeId id : body.order()) {
      if (id == body.input_node() || id == body.output_node()) continue;
      table_[id] = std::make_shared<const Candidates>(node_candidates(body, id, context));
    }
  }

  Candidate unfused(const Candidate& boundary) {
    const Choices choices = select(boundary);
    return {
        Provider::runtime, "unfused", boundary.inputs, boundary.outputs, plan_cost(body_, table_, choices),
        Storage::unfused};
  }

  /// For each input, whether all of its users select the layout in which it arrives.
  std::vector<bool> accepted_inputs(const Candidate& boundary) {
    const Choices choices = select(boundary);
    std::vector<bool> accepted;
    for (ValueId input : body_.inputs()) {
      const Layout& arrived = boundary.inputs[accepted.size()].layout;
      accepted.push_back(std::ranges::all_of(body_.value(input).uses, [&](Use use) {
        return table_[use.node]->usable[choices[use.node]].inputs[use.port].layout == arrived;
      }));
    }
    return accepted;
  }

 private:
  Choices select(const Candidate& boundary) {
    if (body_.input_node() != absent) table_[body_.input_node()] = only({.outputs = boundary.inputs});
    table_[body_.output_node()] = only({.inputs = boundary.outputs});
    return greedy_choices(body_, table_, target_);
  }

  const Graph& body_;
  Target target_;
  CandidateTable table_;
};

// The forms at a fused node's boundary if a layout won the vote.
Candidate boundary_under(const Layout& winner, const Site& site, const PortDTypes& dtypes) {
  const auto forms = [&](const std::vector<Voter>& ports, const std::vector<DType>& wanted) {
    std::vector<Form> result;
    for (const Layout& layout : input_layouts(ports, winner))
      result.push_back({wanted[result.size()], layout});
    return result;
  };
  std::vector<Voter> inputs, outputs;
  for (const Facts* input : site.inputs()) inputs.push_back({input});
  for (const Facts& output : site.outputs) outputs.push_back({&output});
  return {.inputs = forms(inputs, dtypes.inputs), .outputs = forms(outputs, dtypes.outputs)};
}

// Each way in which a graph kernel's computed inputs could arrive, or none if there are too many.
std::vector<std::vector<Voter>> possible_votes(const Site& site, Target target) {
  constexpr size_t max_votes = 81;
  std::vector<std::vector<Voter>> votes(1);
  for (const Facts* input : site.inputs()) {
    const auto layouts =
        target_layouts(target, input->dims && !input->is_constant() ? input->dims->size() : 0);
    if (votes.size() * layouts.size() > max_votes) return {};
    for (const auto& earlier : std::exchange(votes, {})) {
      for (const Layout& layout : layouts)
        votes.emplace_back(earlier).push_back(
            {input, input->is_constant() ? std::nullopt : std::optional(layout)});
    }
  }
  return votes;
}

// The boundary after a vote, if it leaves some input in a layout other than the winner's.
std::optional<Candidate> boundary_with_dissent(const std::vector<Voter>& voters, const Vote& vote,
                                               const Site& site, const PortDTypes& dtypes, Members& members) {
  if (vote.binds_all) return std::nullopt;
  const Candidate unanimous = boundary_under(vote.winner, site, dtypes);
  Candidate boundary = unanimous;
  for (size_t port = 0; port < voters.size(); ++port)
    boundary.inputs[port].layout = voters[port].layout.value_or(unanimous.inputs[port].layout);
  if (boundary.inputs == unanimous.inputs) return std::nullopt;
  const std::vector<bool> accepted = members.accepted_inputs(boundary);
  for (size_t port = 0; port < voters.size(); ++port) {
    if (!accepted[port]) boundary.inputs[port] = unanimous.inputs[port];
  }
  return boundary.inputs == unanimous.inputs ? std::nullopt : std::optional(boundary);
}

void add_unfused(const Site& site, const QueryContext& context, Candidates& candidates) {
  Members members(*site.node().body, context);
  const PortDTypes dtypes = wanted_dtypes(site, required_precision(context.options));
  const auto& dims = site.output().dims;
  const Target target = context.options.target;
  for (const Layout& winner : target_layouts(target, dims ? dims->size() : 0)) {
    const Candidate boundary = boundary_under(winner, site, dtypes);
    candidates.usable.push_back(
        members.unfused(target == Target::cuda ? moved_to_gpu(boundary, site) : boundary));
  }
  if (site.node().op != "GraphKernel" || target == Target::cuda) return;
  std::set<std::pair<std::vector<Form>, std::vector<Form>>> offered;
  for (const auto& voters : possible_votes(site, target)) {
    const auto boundary = boundary_with_dissent(voters, hold_vote(voters, target), site, dtypes, members);
    if (boundary && offered.emplace(boundary->inputs, boundary->outputs).second)
      candidates.usable.push_back(members.unfused(*boundary));
  }
}

// Each Transpose of a tensor would take it in a layout of its own, and the sets of those grow exponentially.
void limit_layouts(const Graph& graph, const Site& site, const QueryContext& context,
                   Candidates& candidates) {
  constexpr size_t max_uses = 6;
  if (!site.has_input(0) || !site.input(0).dims || graph.value(site.node().inputs[0]).uses.size() <= max_uses)
    return;
  const auto usual = target_layouts(context.options.target, site.rank(0));
  std::erase_if(candidates.usable, [&](const Candidate& candidate) {
    return candidate.storage == Storage::view && std::ranges::count(usual, candidate.inputs[0].layout) == 0;
  });
}

}  // namespace

Site site_of(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  Site site(node, input_facts(graph, node));
  for (size_t port = 0; port < node.outputs.size(); ++port) {
    if (site.has_output(port)) site.outputs[port] = graph.value(node.outputs[port]).facts;
  }
  if (node.body) {
    for (ValueId value = 0; value < node.body->value_limit(); ++value)
      site.interior.push_back(node.body->value(value).facts);
  }
  return site;
}

Candidates node_candidates(const Graph& graph, NodeId id, const QueryContext& context) {
  const Site site = site_of(graph, id);
  Candidates candidates = query_kernels(site, context);
  if (site.node().body) {
    add_unfused(site, context, candidates);
    reject_dominated(candidates);
  }
  limit_layouts(graph, site, context, candidates);
  require_usable(site, candidates);
  return candidates;
}

}  // namespace actorflow
