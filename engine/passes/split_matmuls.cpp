// Split(x W + b) becomes x W1 + b1, x W2 + b2 and so on. That cuts the weights in place of the result, and
// the backward pass joins their gradients in place of the result's.
#include "engine/check.hpp"
#include "engine/ops/composer.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/passes/training_passes.hpp"

namespace actorflow {
namespace {

// Narrower matmuls would read their rows too often for their arithmetic.
constexpr int64_t min_columns = 64;

// MatMul(rows, weights) + bias. The weights may come through a Transpose, and there may be no bias.
struct Linear {
  ValueId rows, weights, bias = absent;
  bool is_transposed = false;
  std::string name;
};

std::optional<Linear> linear_ending_at(const Graph& graph, ValueId result) {
  const auto private_producer = [&](ValueId id, std::string_view op) {
    return graph.value(id).uses.size() == 1 ? producer_if(graph, id, op) : absent;
  };
  ValueId sums = result, bias = absent;
  if (const NodeId add = private_producer(result, "Add"); add != absent) {
    sums = graph.node(add).inputs[graph.value(graph.node(add).inputs[0]).facts.has_rank(1) ? 1 : 0];
    bias = other_input(graph.node(add), sums);
  }
  const NodeId id = private_producer(sums, "MatMul");
  if (id == absent) return std::nullopt;
  const Node& matmul = graph.node(id);
  const Facts& weights = graph.value(matmul.inputs[1]).facts;
  if (!weights.has_rank(2) || !weights.has_fixed_shape() ||
      (bias != absent && graph.value(bias).facts.dims != Dims{weights.dims->back()}))
    return std::nullopt;
  NodeId transpose = producer_if(graph, matmul.inputs[1], "Transpose");
  if (transpose != absent && graph.node(transpose).attributes.integers("perm", Integers{1, 0})[0] == 0)
    transpose = absent;
  return Linear{matmul.inputs[0], transpose == absent ? matmul.inputs[1] : graph.node(transpose).inputs[0],
                bias, transpose != absent, matmul.name};
}

std::vector<ValueId> split(Graph& graph, ValueId whole, int64_t axis, const Integers& sizes) {
  Composer composer(graph, graph.value(whole).name);
  std::vector<ValueId> parts;
  for (Symbol part : composer.op_with_outputs(
           sizes.size(), "Split", {composer.symbol(whole), composer.integers(sizes)}, {{"axis", axis}}))
    parts.push_back(part.id);
  return parts;
}

bool split_weights(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  const Facts& whole = graph.value(node.inputs[0]).facts;
  const auto linear = linear_ending_at(graph, node.inputs[0]);
  if (!linear || !whole.dims ||
      resolve_axis(node.attributes.integer("axis", 0), whole.dims->size()) + 1 != whole.dims->size() ||
      whole.nominal_count() < 2 * graph.value(linear->weights).facts.nominal_count())
    return false;
  Integers sizes;
  for (ValueId part : node.outputs) {
    if (part == absent || graph.value(part).uses.empty() || !graph.value(part).facts.dims) return false;
    const Dim size = graph.value(part).facts.dims->back();
    if (!size.is_fixed() || size.size() < min_columns) return false;
    sizes.push_back(size.size());
  }
  const auto weights = split(graph, linear->weights, linear->is_transposed ? 0 : 1, sizes);
  const auto biases = linear->bias == absent ? std::vector<ValueId>() : split(graph, linear->bias, 0, sizes);
  for (size_t part = 0; part < sizes.size(); ++part) {
    const std::string name = fmt::format("{}/{}", linear->name, part);
    const ValueId factor = linear->is_transposed
                               ? add_inferred(graph, name + "/Transpose", "Transpose", {weights[part]})
                               : weights[part];
    const ValueId sums = add_inferred(graph, name, "MatMul", {linear->rows, factor});
    graph.replace_uses(
        node.outputs[part],
        biases.empty() ? sums : add_inferred(graph, name + "/Add", "Add", {sums, biases[part]}));
  }
  return true;
}

}  // namespace

bool split_matmuls(Graph& graph, const PlanOptions& options) {
  if (!options.training || options.target != Target::cpu) return false;
  const bool changed =
      sweep(graph, [&](NodeId id) { return graph.node(id).op == "Split" && split_weights(graph, id); });
  if (changed) remove_dead_nodes(graph);
  return changed;
}

}  // namespace actorflow
