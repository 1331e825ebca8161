#include "engine/train/partial_run.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/inference.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {

std::shared_ptr<const std::vector<Facts>> SizedGraph::facts_for(const std::vector<Tensor>& inputs) {
  constexpr size_t max_kept = 32;
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  if (const auto known = facts_.find(shapes); known != facts_.end()) return known->second;
  if (facts_.size() == max_kept) facts_.clear();
  std::deque<Facts> given;
  std::vector<const Facts*> pointers;
  pointers.reserve(inputs.size());
  for (const Tensor& input : inputs)
    pointers.push_back(&given.emplace_back(input.dtype(), to_dims(input.shape())));
  auto facts = std::make_shared<const std::vector<Facts>>(infer(graph_, pointers));
  return facts_[shapes] = std::move(facts);
}

PartialRun::PartialRun(SizedGraph& graph, const std::vector<Tensor>& inputs, RunContext run_context)
    : graph_(graph.graph()), sized_(graph.facts_for(inputs)), run_context_(run_context) {
  for (size_t port = 0; port < inputs.size(); ++port) give(graph_.inputs()[port], inputs[port]);
}

const Facts& PartialRun::facts(ValueId id, bool with_elements) {
  const auto best = [&]() -> const Facts& {
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    return graph_.value(id).is_constant() ? graph_.value(id).facts : (*sized_)[id];
  };
  const auto suffices = [&] { return with_elements ? best().is_constant() : best().has_fixed_shape(); };
  if (suffices()) return best();
  const Node& node = *graph_.producer(id);
  if (!with_elements || operator_of(node).kind == Kind::reads_shape) infer_outputs(node);
  if (!suffices()) compute_outputs(node);
  return best();
}

void PartialRun::infer_outputs(const Node& node) {
  std::vector<const Facts*> inputs;
  inputs.reserve(node.inputs.size());
  for (ValueId id : node.inputs) {
    // A shape may rest on the elements of an input that is itself computed from sizes.
    inputs.push_back(id == absent ? nullptr : &facts(id, static_cast<bool>((*sized_)[id].value)));
  }
  const Site site = infer(node, std::move(inputs));
  for (size_t port = 0; port < node.outputs.size(); ++port) {
    if (site.has_output(port)) known_.try_emplace(node.outputs[port], site.output(port));
  }
}

void PartialRun::compute_outputs(const Node& node) {
  std::vector<Tensor> inputs;
  inputs.reserve(node.inputs.size());
  for (ValueId id : node.inputs) inputs.push_back(id == absent ? Tensor() : value(id));
  const auto outputs = evaluate(node, inputs, run_context_);
  for (size_t port = 0; port < outputs.size(); ++port) {
    if (node.outputs[port] != absent) give(node.outputs[port], outputs[port]);
  }
}

void TensorSum::add(const Tensor& term, double weight) {
  check(shape_.value_or(term.shape()) == term.shape(),
        "the loss sums over the samples at each position, so all parts of the data must have one shape");
  shape_ = term.shape();
  const Reals values = to_reals(term);
  sums_.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) sums_[i] += weight * values[i];
}

Tensor TensorSum::total(DType dtype) const { return cast(Tensor::of(shape_.value(), sums_), dtype); }

}  // namespace actorflow
