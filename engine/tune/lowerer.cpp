#include "engine/tune/lowerer.hpp"

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// MatMulNBits's level at which the input is quantised to int8 too.
constexpr int64_t int8_accuracy_level = 4;

}  // namespace

ValueId Lowerer::widened(const std::string& name, ValueId id) {
  return graph_.add_op(name + "/widened", "Cast", {id}, {{"to", onnx_code(DType::float32)}});
}

ValueId Lowerer::rounded(ValueId id, Lowering lowering) {
  const auto [entry, is_new] = rounded_.try_emplace({id, lowering});
  if (!is_new) return entry->second;
  const std::string name = graph_.value(id).name;
  if (lowering == Lowering::bfloat16) {
    return entry->second = widened(
               name, graph_.add_op(name + "/bfloat16", "Cast", {id}, {{"to", onnx_code(DType::bfloat16)}}));
  }
  const Quantization range = calibration_.ranges.at(id);
  const ValueId scale = graph_.add_constant(name + "/scale", Tensor::scalar(range.scale));
  const ValueId zero =
      graph_.add_constant(name + "/zero_point", Tensor::scalar(static_cast<uint8_t>(range.zero_point)));
  const ValueId bytes = graph_.add_op(name + "/quantized", "QuantizeLinear", {id, scale, zero});
  return entry->second = graph_.add_op(name + "/dequantized", "DequantizeLinear", {bytes, scale, zero});
}

const QuantizedWeights& Lowerer::quantized(const Node& node, Lowering lowering) {
  const size_t axis = output_channel_axis(node);
  const Tensor& weights = graph_.value(node.inputs[1]).facts.value;
  const int64_t block = block_size_of(lowering);
  QuantizedWeights& kept = calibration_.weights[{node.inputs[1], axis, lowering}];
  const Patches& patches = calibration_.patches[{node.inputs[1], axis}];
  if (!kept.integers)
    kept = block == 0 ? quantize_channels(weights, axis, patches)
                      : quantize_blocks(weights, axis, patches, block);
  return kept;
}

// What takes the place of the weights: one tensor, or for blocks the integers and their scales.
std::vector<ValueId> Lowerer::weight_inputs(const Node& node, Lowering lowering) {
  const Value& weights = graph_.value(node.inputs[1]);
  if (lowering == Lowering::bfloat16) {
    return {widened(weights.name, graph_.add_constant(weights.name + "/bfloat16",
                                                      cast(weights.facts.value, DType::bfloat16)))};
  }
  const auto& [integers, scales] = quantized(node, lowering);
  std::vector<ValueId> inputs{graph_.add_constant(weights.name + "/quantized", integers),
                              graph_.add_constant(weights.name + "/scale", scales)};
  if (block_size_of(lowering) != 0) return inputs;
  inputs.push_back(
      graph_.add_constant(weights.name + "/zero_point", Tensor::zeros(DType::int8, scales.shape())));
  return {graph_.add_op(weights.name + "/dequantized", "DequantizeLinear", std::move(inputs),
                        {{"axis", static_cast<int64_t>(output_channel_axis(node))}})};
}

void Lowerer::use_blocks(NodeId id, Lowering lowering, std::vector<ValueId> inputs) {
  const Node node = graph_.node(id);
  const size_t axis = output_channel_axis(node);
  const Shape& shape = graph_.value(node.inputs[1]).facts.value.shape();
  const bool has_bias = node.inputs.size() > 2 && node.inputs[2] != absent;
  const ValueId sums = has_bias ? graph_.add_value(node.name + "/sums") : node.outputs[0];
  inputs.insert(inputs.begin(), node.inputs[0]);
  graph_.replace_node(id, {node.name,
                           "com.microsoft::MatMulNBits",
                           std::move(inputs),
                           {sums},
                           {{"K", shape[1 - axis]},
                            {"N", shape[axis]},
                            {"bits", 8},
                            {"block_size", block_size_of(lowering)},
                            {"accuracy_level", int8_accuracy_level}}});
  if (has_bias) graph_.add_node({node.name + "/bias", "Add", {sums, node.inputs[2]}, node.outputs});
}

void Lowerer::lower_factors(NodeId id, Lowering lowering) {
  const Node& node = graph_.node(id);
  std::vector<ValueId>& inputs = weight_inputs_[{node.inputs[1], output_channel_axis(node), lowering}];
  if (inputs.empty()) inputs = weight_inputs(node, lowering);
  if (!rounds_inputs(lowering)) return use_blocks(id, lowering, inputs);
  graph_.set_input({id, 0}, rounded(node.inputs[0], lowering));
  graph_.set_input({id, 1}, inputs[0]);
}

Graph lowered(Graph graph, const Tunables& tunables, const Mix& mix, Calibration& calibration) {
  Lowerer lowerer(graph, calibration);
  for (NodeId id : tunables.nodes()) {
    if (mix[id] == Lowering::float32) continue;
    if (tunables.has_weights(id)) {
      lowerer.lower_factors(id, mix[id]);
      continue;
    }
    for (Use use : tunables.rounded_inputs(id))
      graph.set_input(use, lowerer.rounded(graph.node(id).inputs[use.port], mix[id]));
  }
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (graph.value(id).is_constant() && graph.value(id).uses.empty()) graph.remove_value(id);
  }
  return graph;
}

}  // namespace actorflow
