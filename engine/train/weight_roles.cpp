#include "engine/train/weight_roles.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

bool rearranges(const Node& node, int32_t port) {
  return node.op == "Concat" ||
         (port == 0 &&
          is_one_of(node.op, {"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand",
                              "Tile", "Slice", "Split", "Cast", "CastLike", "Resize"}));
}

WeightRole role_at(const Node& node, int32_t port) {
  if (is_one_of(node.op,
                {"Conv", "ConvTranspose", "Gemm", "PRelu", "BatchNormalization", "LayerNormalization",
                 "RMSNormalization", "GroupNormalization", "InstanceNormalization"}) &&
      (port == 1 || port == 2))
    return WeightRole::layer;
  if (has_trait(node, Trait::recurrent) && port >= 1 && port <= 3) return WeightRole::layer;
  if (has_trait(node, Trait::matmul) || (node.op == "Gather" && port == 0)) return WeightRole::matmul;
  return is_one_of(node.op, {"Add", "Sum", "Mul"}) ? WeightRole::elementwise : WeightRole::none;
}

bool is_named_as_parameter(const std::string& name) {
  static const RE2 pattern("(?i)(weight|bias|gamma|beta|token|embed|embedding)s?$");
  return RE2::PartialMatch(name, pattern);
}

bool is_named_as_constant(const std::string& name) {
  static const RE2 pattern("(?i)(^|[^a-z])(mask|causal|eps|epsilon|mean|var|std|freqs?|sin|cos)([^a-z]|$)");
  return !is_named_as_parameter(name) && RE2::PartialMatch(name, pattern);
}

bool is_mask(std::span<const float> values) {
  constexpr float huge = 1e4F;
  if (std::ranges::any_of(values, [](float value) { return !(std::abs(value) < huge); })) return true;
  const auto other = std::ranges::find_if(values, [](float value) { return value != 0; });
  return other != values.end() && std::ranges::count(values, 0.F) > 0 &&
         std::ranges::all_of(values, [&](float value) { return value == 0 || value == *other; });
}

// A table of sines and cosines starts with those of position 0, and goes on with those of position 1.
bool is_sinusoid(std::span<const float> values, size_t row) {
  const auto is_of_one = [](float value) {
    return std::min(std::abs(value - std::sin(1.F)), std::abs(value - std::cos(1.F))) < 1e-3F;
  };
  return values.size() >= 2 * row &&
         std::ranges::all_of(values.first(row), [](float value) { return value == 0 || value == 1; }) &&
         is_of_one(values[row]);
}

bool looks_computed(const Tensor& tensor) {
  const Tensor plain = cast(tensor, DType::float32);
  return is_mask(plain.values<float>()) ||
         (tensor.rank() >= 2 && is_sinusoid(plain.values<float>(), tensor.shape().back()));
}

// By value: whether it depends on one of the weights.
std::vector<bool> downstream_of(const Graph& graph, const std::vector<ValueId>& weights) {
  std::vector<bool> follows(graph.value_limit());
  for (ValueId id : weights) follows[id] = true;
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return input != absent && follows[input]; }))
      continue;
    for (ValueId output : node.outputs) {
      if (output != absent) follows[output] = true;
    }
  }
  return follows;
}

bool feeds_softmax(const Graph& graph, const Node& node) {
  return !node.outputs.empty() && node.outputs[0] != absent &&
         std::ranges::any_of(graph.value(node.outputs[0]).uses,
                             [&](Use use) { return graph.node(use.node).op == "Softmax"; });
}

// What shifts or scales the model's input itself normalises it, and a matrix that is added to scores masks
// them. A single number is a bias only after a product with one column.
bool is_bias_or_scale(const Graph& graph, const Value& value, Use use, const std::vector<bool>& follows) {
  const Node& node = graph.node(use.node);
  const Tensor& tensor = value.facts.value;
  if (const ValueId weight = weight_beside(graph, use); weight != absent)
    return tensor.count() > 1 || std::ranges::count(graph.value(weight).facts.value.shape(), 1) > 0;
  if (tensor.count() == 1) return tensor.rank() > 0 && is_named_as_parameter(value.name);
  if (feeds_softmax(graph, node) && tensor.count() > tensor.shape().back()) return false;
  return is_named_as_parameter(value.name) ||
         std::ranges::any_of(node.inputs, [&](ValueId input) { return input != absent && follows[input]; });
}

}  // namespace

bool is_float_initializer(const Graph& graph, ValueId id) {
  if (id == absent) return false;
  const Value& value = graph.value(id);
  return value.is_initializer && value.is_constant() && value.facts.value.count() > 0 &&
         (dtypes::floats | dtypes::halves).contains(value.facts.dtype);
}

ValueId behind_identities(const Graph& graph, ValueId id) {
  for (const Node* node = graph.producer(id);
       node != nullptr && node->op == "Identity" && !node->inputs.empty() && node->inputs[0] != absent;
       node = graph.producer(id))
    id = node->inputs[0];
  return id;
}

bool is_uniform(const Tensor& tensor) {
  const int64_t size = size_of(tensor.dtype());
  return tensor.count() == 0 ||
         std::equal(tensor.bytes() + size, tensor.bytes() + tensor.byte_size(), tensor.bytes());
}

std::vector<Use> weight_uses(const Graph& graph, ValueId id) {
  std::vector<Use> found;
  std::set<ValueId> seen{absent};
  for (std::vector<ValueId> waiting{id}; !waiting.empty();) {
    const ValueId next = waiting.back();
    waiting.pop_back();
    if (!seen.insert(next).second) continue;
    for (Use use : graph.value(next).uses) {
      const Node& node = graph.node(use.node);
      if (rearranges(node, use.port)) waiting.insert(waiting.end(), node.outputs.begin(), node.outputs.end());
      if (role_at(node, use.port) != WeightRole::none) found.push_back(use);
    }
  }
  return found;
}

WeightRole weight_role(const Graph& graph, ValueId id) {
  WeightRole role = WeightRole::none;
  for (Use use : weight_uses(graph, id)) role = std::max(role, role_at(graph.node(use.node), use.port));
  return role;
}

ValueId weight_beside(const Graph& graph, Use bias) {
  const Node* matmul = &graph.node(bias.node);
  if (matmul->op == "Add" && matmul->inputs.size() == 2) {
    matmul = graph.producer(matmul->inputs[1 - bias.port]);
  } else if (bias.port != 2) {
    return absent;
  }
  if (matmul == nullptr || !is_one_of(matmul->op, {"MatMul", "Gemm", "Conv"}) || matmul->inputs.size() < 2)
    return absent;
  ValueId weight = matmul->inputs[1];
  while (graph.producer(weight) != nullptr && rearranges(*graph.producer(weight), 0) &&
         !graph.producer(weight)->inputs.empty())
    weight = graph.producer(weight)->inputs[0];
  return is_float_initializer(graph, weight) ? weight : absent;
}

std::vector<ValueId> weights_by_role(const Graph& graph) {
  graph.order();  // Fails on a cycle, which the walks here would go round for ever.
  std::vector<ValueId> weights, doubtful;
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (!is_float_initializer(graph, id)) continue;
    const Value& value = graph.value(id);
    const WeightRole role = weight_role(graph, id);
    if (role == WeightRole::none) continue;
    if (role != WeightRole::layer && !value.name.ends_with("weight") &&
        (is_named_as_constant(value.name) || looks_computed(value.facts.value)))
      continue;
    (role == WeightRole::elementwise ? doubtful : weights).push_back(id);
  }
  const auto follows = downstream_of(graph, weights);
  for (ValueId id : doubtful) {
    const auto fits = [&](Use use) { return is_bias_or_scale(graph, graph.value(id), use, follows); };
    if (std::ranges::any_of(weight_uses(graph, id), fits)) weights.push_back(id);
  }
  std::ranges::sort(weights);
  return weights;
}

}  // namespace actorflow
