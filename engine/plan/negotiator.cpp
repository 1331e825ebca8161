#include "engine/plan/negotiator.hpp"

#include <algorithm>
#include <utility>

#include "engine/error.hpp"
#include "engine/plan/node_candidates.hpp"
#include "engine/plan/routes.hpp"

namespace actorflow {
namespace {

std::vector<Form> forms_at(const Candidates& candidates, std::vector<Form> Candidate::* side, size_t port) {
  std::vector<Form> forms;
  forms.reserve(candidates.usable.size());
  for (const Candidate& candidate : candidates.usable) forms.push_back((candidate.*side)[port]);
  return forms;
}

}  // namespace

Negotiator::Letters Negotiator::begin(const QueryContext& context) {
  const Node& node = graph_.node(id_);
  Candidates candidates;
  try {
    candidates = node_candidates(graph_, id_, context);
  } catch (const Error&) {
    refusal_ = std::current_exception();
    candidates.usable.push_back(
        {.inputs = std::vector<Form>(node.inputs.size()), .outputs = std::vector<Form>(node.outputs.size())});
  }
  return begin(std::move(candidates));
}

Negotiator::Letters Negotiator::begin(Candidates candidates) {
  const Node& node = graph_.node(id_);
  candidates_ = std::make_shared<const Candidates>(std::move(candidates));
  for (Use use{id_, 0}; use.port < std::ssize(node.inputs); ++use.port) {
    if (!is_negotiated(graph_, use)) continue;
    outbox_.emplace_back(graph_.value(node.inputs[use.port]).producer,
                         Offer{use, forms_at(*candidates_, &Candidate::inputs, use.port)});
    ++answers_due_;
  }
  for (ValueId output : node.outputs) {
    if (output == absent) continue;
    offers_due_ +=
        std::ranges::count_if(graph_.value(output).uses, [&](Use use) { return is_negotiated(graph_, use); });
  }
  return advance();
}

Negotiator::Letters Negotiator::receive(Offer offer) {
  offers_[graph_.node(offer.use.node).inputs[offer.use.port]].push_back(std::move(offer));
  --offers_due_;
  return advance();
}

Negotiator::Letters Negotiator::receive(Answer answer) {
  keep(std::move(answer.table), {id_});
  --answers_due_;
  return advance();
}

Negotiator::Letters Negotiator::receive(Schedule schedule) {
  order_ = std::move(schedule.order);
  for (auto& [id, variable] : variables_) {
    variable.state = order_->eliminations[id].fixed;
    decided_ += variable.state ? 1 : 0;
  }
  return advance();
}

Negotiator::Letters Negotiator::receive(Costs costs) {
  variables_.at(costs.to).received.push_back(std::move(costs.table));
  if (has_begun_turns_) take_turn_if_due(costs.to);
  return advance();
}

Negotiator::Letters Negotiator::receive(Decision decision) {
  decide(decision.to, std::move(decision.states));
  return advance();
}

Negotiator::Letters Negotiator::advance() {
  if (candidates_ && offers_due_ == 0 && !std::exchange(has_reported_, true)) answer_consumers();
  if (order_ && answers_due_ == 0 && !std::exchange(has_begun_turns_, true)) {
    for (const auto& [id, variable] : variables_) take_turn_if_due(id);
  }
  if (has_begun_turns_ && decided_ == variables_.size())
    outbox_.emplace_back(absent, Agreed{id_, *variables_.at(id_).state});
  return std::exchange(outbox_, {});
}

void Negotiator::keep(CostTable table, std::initializer_list<VariableId> own) {
  for (VariableId id : own) variables_[id].tables.push_back(tables_.size());
  tables_.push_back(std::move(table));
}

void Negotiator::answer_consumers() {
  const CostTable::Axis own{id_, static_cast<int32_t>(candidates_->usable.size())};
  variables_[id_].states = own.states;
  CostTable kernels{{own}, {}};
  for (const Candidate& candidate : candidates_->usable) kernels.costs.push_back(candidate.cost);
  keep(std::move(kernels), {id_});

  Report report{id_, candidates_, {}, refusal_};
  for (auto& [value, offers] : offers_) {
    const auto demand = std::make_shared<const Demand>(std::move(offers));
    const CostTable::Axis tensor{variable_of(graph_, value), demand->states()};
    variables_[tensor.variable].states = tensor.states;
    const auto produced = forms_at(*candidates_, &Candidate::outputs, output_port(graph_, value));
    keep({{own, tensor}, demand->supply_costs(graph_.value(value).facts, produced)}, {id_, tensor.variable});
    for (const Offer& offer : demand->offers()) {
      keep({{{offer.use.node, static_cast<int32_t>(offer.forms.size())}, tensor}, demand->fit_costs(offer)},
           {tensor.variable});
      outbox_.emplace_back(offer.use.node, Answer{tables_.back()});
    }
    report.demands.emplace_back(value, demand);
  }
  outbox_.emplace_back(absent, std::move(report));
}

void Negotiator::take_turn_if_due(VariableId id) {
  const auto& eliminations = order_->eliminations;
  Variable& variable = variables_.at(id);
  if (eliminations[id].fixed || variable.received.size() < eliminations[id].children.size()) return;
  std::vector<CostTable> bucket = std::move(variable.received);
  // Both ends of an edge hold its table. It counts at whichever variable is eliminated first.
  for (size_t place : variable.tables) {
    const CostTable& table = tables_[place];
    States fixed;
    bool is_first = true;
    for (const auto& axis : table.axes) {
      const auto& other = eliminations[axis.variable];
      if (other.fixed) fixed[axis.variable] = *other.fixed;
      is_first &= other.fixed || other.position >= eliminations[id].position;
    }
    if (is_first) bucket.push_back(table.given(fixed));
  }
  variable.elimination = eliminate(bucket, {id, variable.states});
  if (const auto parent = eliminations[id].parent) {
    outbox_.emplace_back(
        owner(*parent),
        Costs{*parent, {variable.elimination->table.axes, std::move(variable.elimination->table.costs)}});
  } else {
    decide(id, {});
  }
}

void Negotiator::decide(VariableId id, States states) {
  Variable& variable = variables_.at(id);
  const auto& axes = variable.elimination->table.axes;
  std::erase_if(states, [&](const auto& entry) {
    return std::ranges::find(axes, entry.first, &CostTable::Axis::variable) == axes.end();
  });
  variable.state = variable.elimination->decide(states);
  ++decided_;
  states[id] = *variable.state;
  for (VariableId child : order_->eliminations[id].children)
    outbox_.emplace_back(owner(child), Decision{child, states});
}

NodeId Negotiator::owner(VariableId id) const {
  return id < graph_.node_limit() ? id : graph_.value(id - graph_.node_limit()).producer;
}

}  // namespace actorflow
