#include "engine/tune/tunables.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/rounding.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/tune/float_model.hpp"

namespace actorflow {
namespace {

bool is_computed_float(const Graph& graph, ValueId id) {
  return graph.producer(id) != nullptr && graph.value(id).facts.dtype == DType::float32;
}

bool pools_or_joins(const Node& node) {
  return is_one_of(node, {"MaxPool", "AveragePool", "GlobalAveragePool", "Concat", "Resize"});
}

bool reads_elements(const Node& node) {
  if (is_expanded(node)) return false;
  const Kind kind = operator_of(node).kind;
  return kind != Kind::runtime && kind != Kind::reads_shape;
}

}  // namespace

std::string format_as(Lowering lowering) {
  const int64_t block = block_size_of(lowering);
  return fmt::format("{}{}", dtype_of(lowering), block == 0 ? "" : fmt::format(" in blocks of {}", block));
}

DType dtype_of(Lowering lowering) {
  if (lowering == Lowering::float32) return DType::float32;
  return lowering == Lowering::bfloat16 ? DType::bfloat16 : DType::int8;
}

int64_t block_size_of(Lowering lowering) {
  if (lowering == Lowering::int8_blocks_of_128) return 128;
  return lowering == Lowering::int8_blocks_of_32 ? 32 : 0;
}

bool is_all_float(const Mix& mix) {
  return std::ranges::all_of(mix, [](Lowering lowering) { return lowering == Lowering::float32; });
}

bool is_weighted(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!is_one_of(node, {"Conv", "MatMul", "Gemm"}) || !is_rewritable(graph, id) ||
      !is_computed_float(graph, node.inputs[0]) || !graph.value(node.inputs[1]).is_constant())
    return false;
  const Tensor& weights = graph.value(node.inputs[1]).facts.value;
  return weights.count() > 0 && (node.op == "Conv" || weights.rank() == 2) &&
         std::ranges::all_of(weights.values<float>(), [](float weight) { return std::isfinite(weight); });
}

size_t output_channel_axis(const Node& node) {
  return node.op == "Conv" || node.attributes.flag("transB") ? 0 : 1;
}

bool is_linear_layer(const Node& node) {
  return node.op != "Conv" && !node.attributes.flag("transA") && node.attributes.real("alpha", 1) == 1 &&
         node.attributes.real("beta", 1) == 1;
}

Tunables::Tunables(const Graph& graph) : graph_(graph) {
  const std::vector<NodeId> order = graph.order();
  for (NodeId id : order | std::views::reverse) {
    const Node& node = graph.node(id);
    if (is_weighted(graph, id)) {
      weighted_.insert(id);
      roundable_.insert(node.inputs[0]);
    } else if (pools_or_joins(node) && roundable_.contains(node.outputs[0])) {
      for (ValueId input :
           node.inputs | std::views::take(node.op == "Concat" ? std::ssize(node.inputs) : 1)) {
        if (is_computed_float(graph, input)) roundable_.insert(input);
      }
    }
  }
  for (NodeId id : order) {
    const bool may_read = is_rewritable(graph, id) && reads_elements(graph.node(id)) &&
                          !is_one_of(graph.node(id), {"Conv", "MatMul", "Gemm"});
    if (has_weights(id) || (may_read && !rounded_inputs(id).empty())) nodes_.push_back(id);
  }
}

std::vector<Use> Tunables::rounded_inputs(NodeId id) const {
  if (has_weights(id)) return {{id, 0}};
  std::vector<Use> uses;
  for (int32_t port = 0; ValueId input : graph_.node(id).inputs) {
    if (roundable_.contains(input)) uses.push_back({id, port});
    ++port;
  }
  return uses;
}

ValueId Tunables::range_owner(ValueId id) const {
  while (graph_.value(id).uses.size() == 1) {
    const Node& reader = graph_.node(graph_.value(id).uses.begin()->node);
    if (!pools_or_joins(reader) || !selects_elements(reader) || !roundable_.contains(reader.outputs[0]))
      break;
    id = reader.outputs[0];
  }
  return id;
}

bool Tunables::allows(NodeId id, Lowering lowering) const {
  return block_size_of(lowering) == 0 || (has_weights(id) && is_linear_layer(graph_.node(id)));
}

Mix Tunables::uniform(Lowering lowering) const {
  Mix mix(graph_.node_limit(), Lowering::float32);
  for (NodeId id : nodes_) {
    if (allows(id, lowering)) mix[id] = lowering;
  }
  return mix;
}

}  // namespace actorflow
