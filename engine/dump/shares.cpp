#include "engine/dump/shares.hpp"

#include <algorithm>

#include "engine/mesh/parameters.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/place/placement.hpp"
#include "engine/place/shardings.hpp"
#include "engine/plan/origin.hpp"
#include "engine/train/batch_axes.hpp"

namespace actorflow {
namespace {

std::string gradient_name(const std::string& tensor) { return tensor + "::grad"; }

// Follows the samples through a model that has not been split.
class SampleTrail {
 public:
  explicit SampleTrail(const Graph& graph)
      : graph_(graph),
        axes_(batch_axes(graph)),
        batch_(graph.value(graph.inputs()[0]).facts.nominal_shape()[0]),
        is_fed_(graph.value_limit()),
        interleaves_(graph.value_limit()) {}

  /// The nodes must be taken in order.
  std::optional<Share> share_of(const Node& node, ValueId id) {
    const Facts& facts = graph_.value(id).facts;
    const auto is_fed = [&](ValueId input) { return input != absent && is_fed_[input]; };
    is_fed_[id] = node.op == "Input" ||
                  (operator_of(node).kind != Kind::reads_shape && std::ranges::any_of(node.inputs, is_fed));
    // Where samples meet, the ranks put them together, and then all compute the same.
    const auto is_of_all_ranks = [&](ValueId input) { return of_all_ranks_.contains(input); };
    if (is_one_of(node, {"PlaceSamples", "AllReduce"}) || std::ranges::any_of(node.inputs, is_of_all_ranks))
      of_all_ranks_.insert(id);
    if (facts.value || !facts.dims) return std::nullopt;
    if (std::ranges::count(graph_.outputs(), id) != 0) return Share{Share::summands};
    if (is_of_all_ranks(id)) return node.op == "PlaceSamples" ? std::nullopt : std::optional(Share{});
    if (!is_fed_[id] && facts.has_fixed_shape())
      return operator_of(node).kind == Kind::random ? std::nullopt : std::optional(Share{});
    if (axes_[id] < 0) return std::nullopt;
    interleaves_[id] = interleave_of(node, id);
    return Share{Share::rows, static_cast<size_t>(axes_[id]), interleaves_[id]};
  }

 private:
  AxisSplit around_batch(ValueId id) const {
    return split_at(graph_.value(id).facts.nominal_shape(), axes_[id]);
  }

  // Only a view can put another axis in front of the batch, and make one of the two.
  int64_t interleave_of(const Node& node, ValueId id) const {
    const AxisSplit own = around_batch(id);
    for (ValueId input : node.inputs) {
      if (input == absent || !is_fed_[input] || axes_[input] < 0 || !graph_.value(input).facts.dims) continue;
      const AxisSplit before = around_batch(input);
      if (operator_of(node).kind != Kind::view) {
        if (before.size == own.size) return interleaves_[input];
        continue;
      }
      const int64_t stride =
          (interleaves_[input] != 0 ? interleaves_[input] : before.size / batch_) * before.inner;
      const int64_t interleave = stride / std::max<int64_t>(own.inner, 1);
      return interleave * batch_ >= own.size ? 0 : interleave;
    }
    return 0;
  }

  const Graph& graph_;
  Integers axes_;
  int64_t batch_;
  std::vector<bool> is_fed_;
  std::set<ValueId> of_all_ranks_;
  Integers interleaves_;
};

}  // namespace

Shares::Shares(const Plan& plan) : plan_(plan) {
  add_model_tensors(plan.placement->unsplit());
  add_gradients();
  add_parameters();
}

void Shares::add_model_tensors(const Graph& whole) {
  SampleTrail trail(whole);
  const auto& by_context = plan_.placement->context_shardings;
  for (NodeId id : whole.order()) {
    const Node& node = whole.node(id);
    for (ValueId output : node.outputs) {
      auto share =
          output == absent || has_trait(node, Trait::parameter) ? std::nullopt : trail.share_of(node, output);
      if (!share) continue;
      share->sharding = plan_.placement->sharding_of(whole.value(output).name);
      if (const auto split = by_context.find(whole.value(output).name); split != by_context.end())
        share->context = split->second;
      tensors_.emplace(whole.value(output).name, *share);
    }
  }
}

// A stage that receives a tensor has only a part of its gradient, if the stage before uses it too.
void Shares::add_gradients() {
  for (const auto& [gradient, tensors] : gradient_names(plan_.graph)) {
    for (const std::string& name : tensors) {
      const auto tensor = tensors_.find(name);
      const Node* producer = plan_.graph.producer(plan_.graph.find_value(name));
      if (tensor == tensors_.end() || tensor->second.kind != Share::rows ||
          (producer != nullptr && has_trait(*producer, Trait::receives)))
        continue;
      auto& [share, names] = gradients_[gradient];
      share = tensor->second;
      share.sharding = gradient_sharding(share.sharding);
      // Context-parallel ranks each have a summand of the loss, and so of the gradient at what they all hold.
      if (share.context.kind == Sharding::replicated && plan_.placement->before_context)
        share.context.kind = Sharding::fanned_out;
      share.context = gradient_sharding(share.context);
      names.push_back(gradient_name(name));
    }
  }
}

// A parameter's gradient is the one that its optimiser takes.
void Shares::add_parameters() {
  const Graph& graph = plan_.graph;
  const auto share_of = [](const ParameterInfo& info, int64_t pieces) {
    return Share{.kind = pieces > 1 ? Share::pieces : Share::same,
                 .shape = pieces > 1 ? info.shape : Shape(),
                 .sharding = info.sharding,
                 .experts = static_cast<int>(info.experts)};
  };
  for (NodeId id : plan_.order) {
    const Node& node = graph.node(id);
    if (has_trait(node, Trait::parameter))
      parameters_[node.name] = share_of(ParameterInfo(node), ParameterInfo(node).pieces);
    if (!has_trait(node, Trait::optimizer)) continue;
    const Node& parameter = *graph.producer(origin(plan_, node.inputs[0]));
    gradients_[graph.value(origin(plan_, node.inputs[1])).name] = {
        share_of(ParameterInfo(parameter),
                 node.attributes.integer("pieces") * ParameterInfo(parameter).pieces),
        {gradient_name(parameter.name)}};
  }
}

void Shares::describe(PortInfo& port) const {
  const auto& known = port.op == "Parameter" && port.source == Source::variable ? parameters_ : tensors_;
  if (const auto tensor = known.find(port.tensor); tensor != known.end()) port.share = tensor->second;
  const auto gradient = gradients_.find(port.tensor);
  if (gradient == gradients_.end()) return;
  std::tie(port.share, port.aliases) = gradient->second;
  port.is_gradient = true;
}

}  // namespace actorflow
