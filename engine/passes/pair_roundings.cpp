#include <algorithm>
#include <cmath>

#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/quantized_operands.hpp"
#include "engine/ops/rounding.hpp"
#include "engine/passes/quantization.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

// For a QuantizeLinear or a DequantizeLinear between float32 and bytes, with one constant scale. Signed bytes
// are moved up by 128, since the kernels take unsigned ones.
std::optional<Quantization> quantization_of(const Graph& graph, const Node& node) {
  const bool quantizes = node.op == "QuantizeLinear";
  if (!quantizes && node.op != "DequantizeLinear") return std::nullopt;
  const auto dtype = [&](ValueId id) { return graph.value(id).facts.dtype; };
  const DType real = dtype(quantizes ? node.inputs[0] : node.outputs[0]),
              stored = dtype(quantizes ? node.outputs[0] : node.inputs[0]);
  const auto scale = scalar_of(graph, node.inputs[1]);
  const auto zero_point = input_at(node, 2) == absent ? 0 : scalar_of(graph, node.inputs[2]);
  if (real != DType::float32 || dtype(node.inputs[1]) != real || !quantised::bytes.contains(stored) ||
      !scale || !zero_point || *scale <= 0 || !std::isnormal(static_cast<float>(*scale)) ||
      node.attributes.integer("precision", 0) != 0)
    return std::nullopt;
  return Quantization{static_cast<float>(*scale),
                      static_cast<int32_t>(*zero_point) + (stored == DType::int8 ? 128 : 0)};
}

Attributes attributes_for(Quantization quantization) {
  return {{"scale", double{quantization.scale}}, {"zero_point", int64_t{quantization.zero_point}}};
}

// Turns a node with integer results into `real`, under its own name, and a QuantizeLinear after each result.
bool quantize_after(Graph& graph, NodeId id, Node real, Node quantize) {
  const Node old = graph.node(id);
  real.name = old.name;
  real.module = quantize.module = old.module;
  real.outputs.clear();
  graph.remove_node(id);
  for (ValueId output : old.outputs) {
    quantize.name = old.name + "/quantize";
    quantize.inputs[0] = real.outputs.emplace_back(graph.add_value(graph.value(output).name + "/real"));
    quantize.outputs = {output};
    graph.add_node(quantize);
  }
  refresh_facts(graph, graph.add_node(std::move(real)));
  return true;
}

bool expand_qlinear(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  const bool convolves = node.op == "QLinearConv";
  if (!convolves && node.op != "QLinearMatMul") return false;
  constexpr quantised::Ports ports = quantised::qlinear_ports;
  const auto facts = [&](size_t port) -> const Facts& { return graph.value(node.inputs[port]).facts; };
  const auto is_scalar = [&](size_t port) { return scalar_of(graph, node.inputs[port]).has_value(); };
  if (!std::ranges::all_of(
          std::array{ports.first.scale, ports.first.zero_point, ports.output_scale, ports.output_zero_point},
          is_scalar) ||
      !facts(ports.second.values).is_constant() || !facts(ports.second.scale).is_constant() ||
      facts(ports.second.scale).dims != facts(ports.second.zero_point).dims ||
      facts(ports.second.scale).value.rank() > 1 || facts(ports.first.scale).dtype != DType::float32)
    return false;

  const auto dequantized = [&](std::vector<ValueId> inputs, int64_t axis) {
    return add_inferred(graph, node.name + "/dequantize", "DequantizeLinear", std::move(inputs),
                        {{"axis", axis}});
  };
  const auto operand = [&](quantised::QuantisedPorts own) {
    return dequantized({node.inputs[own.values], node.inputs[own.scale], node.inputs[own.zero_point]},
                       convolves ? 0 : -1);
  };
  Node real{.op = convolves ? "Conv" : "MatMul",
            .inputs = {operand(ports.first), operand(ports.second)},
            .attributes = node.attributes};
  if (const ValueId bias = input_at(node, ports.bias); bias != absent) {
    const ValueId scale = add_inferred(graph, node.name + "/bias_scale", "Mul",
                                       {node.inputs[ports.first.scale], node.inputs[ports.second.scale]});
    real.inputs.push_back(dequantized({bias, scale}, 0));
  }
  return quantize_after(
      graph, id, std::move(real),
      {.op = "QuantizeLinear",
       .inputs = {absent, node.inputs[ports.output_scale], node.inputs[ports.output_zero_point]}});
}

// Files of QLinear operators pool, reshape, split and join the bytes themselves. Moving the QuantizeLinear
// past such a node brings it beside the DequantizeLinear that it pairs with.
bool sink_quantize(Graph& graph, NodeId id) {
  Node node = graph.node(id);
  if (!selects_elements(node) || std::ranges::count(node.outputs, absent) != 0) return false;
  const auto data = std::span(node.inputs).first(data_input_count(node));
  const auto quantization = [&](ValueId input) {
    const NodeId source = producer_if(graph, input, "QuantizeLinear");
    return source == absent ? std::nullopt : quantization_of(graph, graph.node(source));
  };
  const auto shared = quantization(data[0]);
  if (!shared || !std::ranges::all_of(data, [&](ValueId input) { return quantization(input) == shared; }))
    return false;
  const Node quantize = *graph.producer(data[0]);
  for (ValueId& input : data)
    input = add_inferred(graph, graph.producer(input)->name, "FakeQuantize",
                         {graph.producer(input)->inputs[0]}, attributes_for(*shared));
  return quantize_after(graph, id, node, quantize);
}

// Training for fewer than 256 levels exports a Clip of the bytes. Rounding keeps the order of values, so the
// floats can be clipped in their place.
bool clip_before_quantize(Graph& graph, NodeId id) {
  Node node = graph.node(id);
  if (node.op != "Clip" || producer_if(graph, node.inputs[0], "QuantizeLinear") == absent) return false;
  const Node quantize = *graph.producer(node.inputs[0]);
  const auto quantization = quantization_of(graph, quantize);
  const auto bounds = std::span(node.inputs).subspan(1);
  if (!quantization || !std::isfinite(quantization->scale * 255) ||
      !std::ranges::all_of(bounds, [&](ValueId bound) { return bound == absent || scalar_of(graph, bound); }))
    return false;
  const double zero_point = scalar_of(graph, input_at(quantize, 2)).value_or(0);
  for (ValueId& bound : bounds) {
    if (bound == absent) continue;
    const auto level = static_cast<float>(*scalar_of(graph, bound) - zero_point);
    bound = graph.add_constant(node.name + "/bound", Tensor::scalar(level * quantization->scale));
  }
  node.inputs[0] = quantize.inputs[0];
  return quantize_after(graph, id, node, quantize);
}

// PyTorch exports a Cast from bytes to the same bytes inside each pair.
bool skip_cast_of_bytes(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  return node.op == "Cast" && producer_if(graph, node.inputs[0], "QuantizeLinear") != absent &&
         graph.value(node.inputs[0]).facts.dtype == graph.value(node.outputs[0]).facts.dtype &&
         bypass(graph, id, node.inputs[0]);
}

bool pair_quantize(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (node.op != "DequantizeLinear") return false;
  const NodeId first = producer_if(graph, node.inputs[0], "QuantizeLinear");
  const auto quantization = quantization_of(graph, node);
  if (first == absent || !quantization || quantization_of(graph, graph.node(first)) != quantization)
    return false;
  const ValueId source = graph.node(first).inputs[0];
  // Weights keep the pair, from which `quantize_matmuls` reads their integers.
  if (graph.value(source).is_constant()) return false;
  // ONNX Runtime's quantiser names the bytes after the floats that they stand for. Where the file still has
  // those floats, the name is theirs.
  constexpr std::string_view suffix = "_quantized";
  if (const std::string& bytes = graph.value(node.inputs[0]).name;
      bytes.ends_with(suffix) && bytes != graph.value(source).name + std::string(suffix))
    graph.value(node.outputs[0]).aliases.push_back(bytes.substr(0, bytes.size() - suffix.size()));
  return rewrite(graph, id, "FakeQuantize", {source}, attributes_for(*quantization));
}

bool pair_casts(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const NodeId first = node.op == "Cast" ? producer_if(graph, node.inputs[0], "Cast") : absent;
  if (first == absent) return false;
  const auto dtype = [&](ValueId value) { return graph.value(value).facts.dtype; };
  const ValueId source = graph.node(first).inputs[0];
  return dtype(source) == DType::float32 && dtype(node.inputs[0]) == DType::bfloat16 &&
         dtype(node.outputs[0]) == DType::float32 && rewrite(graph, id, "RoundToBFloat16", {source});
}

// Rounding keeps the order of values, so the same rounding on both sides of a clamp does what the second does
// alone.
bool skip_rounding_before_clamp(Graph& graph, NodeId id) {
  const auto rounding = rounding_of(graph.node(id));
  if (!rounding) return false;
  const Value& clamped = graph.value(graph.node(id).inputs[0]);
  if (clamped.uses.size() != 1 || clamped.is_constant() || !is_rewritable(graph, clamped.producer) ||
      !is_one_of(graph.node(clamped.producer), {"Relu", "Clip"}))
    return false;
  const Value& rounded = graph.value(graph.node(clamped.producer).inputs[0]);
  if (rounded.uses.size() != 1 || rounded.is_constant() || !is_rewritable(graph, rounded.producer) ||
      rounding_of(graph.node(rounded.producer)) != rounding)
    return false;
  const ValueId unrounded = graph.node(rounded.producer).inputs[0];
  bypass(graph, rounded.producer, unrounded);
  graph.value(unrounded).aliases.clear();  // It is not the rounded tensor.
  return true;
}

// A Concat's inputs each have a scale of their own. Rounding them as its result is rounded, before it, lets
// their producers write the bytes that it needs.
bool round_before_concat(Graph& graph, NodeId id) {
  const auto rounding = rounding_of(graph.node(id));
  const ValueId joined = rounding ? graph.node(id).inputs[0] : absent;
  if (!rounding || producer_if(graph, joined, "Concat") == absent || graph.value(joined).uses.size() != 1)
    return false;
  const NodeId concat = graph.value(joined).producer;
  for (int32_t port = 0; port < std::ssize(graph.node(concat).inputs); ++port) {
    const ValueId part = graph.node(concat).inputs[port];
    const Node& node = graph.node(id);
    graph.set_input({concat, port}, add_inferred(graph, node.name, node.op, {part}, node.attributes));
  }
  graph.value(joined).aliases.push_back(graph.value(joined).name);  // As in `store_rounded`.
  return bypass(graph, id, joined);
}

bool remove_repeated_roundings(Graph& graph) {
  const auto exact = exact_storage(graph);
  return sweep(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    const auto rounding = rounding_of(node);
    return rounding && exact[node.inputs[0]] == rounding && bypass(graph, id, node.inputs[0]);
  });
}

}  // namespace

bool pair_roundings(Graph& graph, const PlanOptions& options) {
  if (!reads_quantization(options)) return false;
  bool changed = sweep(graph, std::bind_front(expand_qlinear, std::ref(graph)));
  changed |= sweep(graph, [&](NodeId id) {
    return skip_cast_of_bytes(graph, id) || clip_before_quantize(graph, id) || sink_quantize(graph, id) ||
           pair_quantize(graph, id) || pair_casts(graph, id);
  });
  changed |= sweep(graph, std::bind_front(round_before_concat, std::ref(graph)));
  changed |= remove_repeated_roundings(graph);
  changed |= sweep(graph, std::bind_front(skip_rounding_before_clamp, std::ref(graph)));
  return changed;
}

std::vector<std::optional<Form>> exact_storage(const Graph& graph,
                                               const std::vector<std::optional<Form>>& inputs) {
  std::vector<std::optional<Form>> exact(graph.value_limit());
  for (size_t port = 0; port < inputs.size(); ++port) exact[graph.inputs()[port]] = inputs[port];
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (id == graph.input_node()) continue;
    if (node.op == "PickChannels" && node.body) {
      std::vector<std::optional<Form>> given(node.inputs.size());
      std::ranges::transform(node.inputs, given.begin(), [&](ValueId input) { return exact[input]; });
      const auto inner = exact_storage(*node.body, given);
      for (size_t port = 0; port < node.outputs.size(); ++port)
        exact[node.outputs[port]] = inner[node.body->outputs()[port]];
      continue;
    }
    std::optional<Form> form = rounding_of(node);
    if (selects_elements(node)) {
      const auto data = std::span(node.inputs).first(data_input_count(node));
      if (std::ranges::all_of(data, [&](ValueId input) { return exact[input] == exact[data[0]]; }))
        form = exact[data[0]];
    }
    for (ValueId output : node.outputs) {
      if (output != absent) exact[output] = form;
    }
  }
  return exact;
}

}  // namespace actorflow
