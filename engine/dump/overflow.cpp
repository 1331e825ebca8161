#include "engine/dump/overflow.hpp"

#include <algorithm>
#include <ranges>

#include "engine/dump/selection.hpp"
#include "engine/tensor/statistics.hpp"

namespace actorflow {
namespace {

// A fused node counts as any of its members.
bool is_any_of(const Node& node, const std::set<std::string>& ops) {
  return ops.contains(node.op) || std::ranges::any_of(members_of(node), [&](NodeId id) {
           return ops.contains(node.body->node(id).op);
         });
}

bool is_softmax(const Node& node) { return is_any_of(node, {"Softmax", "LogSoftmax", "Attention"}); }

// What comes out of these is a score and never a mask.
bool computes_scores(const Node& node) {
  return is_any_of(node, {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"}) || is_softmax(node);
}

bool writes_minus_infinity(const Graph& graph, const Node& node) {
  const auto holds_it = [](const Tensor& tensor) { return statistics_of(tensor).negative_infinities != 0; };
  if (node.op == "ConstantOfShape")
    return node.attributes.has("value") && holds_it(node.attributes.tensor("value"));
  return std::ranges::any_of(
             members_of(node),
             [&](NodeId id) { return writes_minus_infinity(*node.body, node.body->node(id)); }) ||
         std::ranges::any_of(node.inputs, [&](ValueId id) {
           return id != absent && graph.value(id).is_constant() && holds_it(graph.value(id).facts.value);
         });
}

}  // namespace

std::vector<bool> find_masks(const Graph& graph) {
  std::vector<bool> feeds_softmax(graph.value_limit()), masks(graph.value_limit());
  for (NodeId id : graph.order() | std::views::reverse) {
    const Node& node = graph.node(id);
    const bool is_scoring = computes_scores(node);
    const bool is_meant = id == graph.input_node() || (!is_scoring && writes_minus_infinity(graph, node));
    bool passes_on = is_softmax(node);
    for (ValueId output : node.outputs) {
      if (output == absent) continue;
      const bool is_masking = feeds_softmax[output] && !is_scoring;
      masks[output] = is_meant || is_masking;
      passes_on |= is_masking;
    }
    for (ValueId input : node.inputs) {
      if (input != absent && passes_on) feeds_softmax[input] = true;
    }
  }
  return masks;
}

bool has_overflowed(const Tensor& tensor, bool is_mask) {
  if (!(dtypes::floats | dtypes::halves).contains(tensor.dtype())) return false;
  const Statistics statistics = statistics_of(tensor);
  return statistics.nans + (is_mask ? statistics.positive_infinities : statistics.infinities()) != 0;
}

bool overflow_arises(const Graph& graph, const Node& node, const std::vector<bool>& masks,
                     const std::function<const Tensor&(ValueId)>& tensor_of) {
  const auto any_spoilt = [&](const std::vector<ValueId>& values, const auto& is_mask) {
    return std::ranges::any_of(values, [&](ValueId id) {
      return id != absent && !graph.value(id).is_constant() && has_overflowed(tensor_of(id), is_mask(id));
    });
  };
  const auto as_planned = [&](ValueId id) { return masks[id]; };
  if (!any_spoilt(node.outputs, as_planned) || any_spoilt(node.inputs, as_planned)) return false;
  // A mask's minus infinity may be handed on, and only what it turns into is new.
  const bool is_handed_on = any_spoilt(node.inputs, [](ValueId) { return false; });
  return !is_handed_on || any_spoilt(node.outputs, [](ValueId) { return true; });
}

}  // namespace actorflow
