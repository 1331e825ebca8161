#include <algorithm>
#include <cmath>

#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// `input * scale + shift`, with one entry per channel.
struct Affine {
  ValueId input;
  Reals scale, shift;
};

std::optional<int64_t> channel_count(const Facts& facts) {
  if (facts.dtype != DType::float32 || !facts.dims || facts.dims->size() < 2 || !(*facts.dims)[1].is_fixed())
    return std::nullopt;
  return (*facts.dims)[1].size();
}

std::optional<Affine> batch_normalization(const Graph& graph, const Node& node) {
  const auto channels = channel_count(graph.value(node.inputs[0]).facts);
  if (!channels || node.outputs.size() != 1 || node.attributes.flag("training_mode")) return std::nullopt;
  std::vector<Reals> parameters;
  for (ValueId input : std::span(node.inputs).subspan(1)) {
    const Facts& facts = graph.value(input).facts;
    if (!facts.is_constant() || facts.value.count() != *channels) return std::nullopt;
    parameters.push_back(to_reals(facts.value));
  }
  Affine affine{node.inputs[0], parameters[0], parameters[1]};
  const Reals &mean = parameters[2], &variance = parameters[3];
  for (int64_t channel = 0; channel < *channels; ++channel) {
    affine.scale[channel] /= std::sqrt(variance[channel] + node.attributes.real("epsilon", 1e-5));
    affine.shift[channel] -= mean[channel] * affine.scale[channel];
  }
  return affine;
}

std::optional<Affine> arithmetic(const Graph& graph, const Node& node) {
  const size_t constant_port = graph.value(node.inputs[1]).is_constant() ? 1 : 0;
  const Facts &data = graph.value(node.inputs[1 - constant_port]).facts,
              &constant = graph.value(node.inputs[constant_port]).facts;
  const auto channels = channel_count(data);
  if (!channels || !constant.is_constant() || constant.value.rank() > data.dims->size()) return std::nullopt;
  Shape shape = constant.value.shape();
  shape.insert(shape.begin(), data.dims->size() - shape.size(), 1);
  const int64_t count = constant.value.count();
  if (count != 1 && (shape[1] != *channels || count != *channels)) return std::nullopt;
  Reals values = to_reals(constant.value);
  if (values.empty()) return std::nullopt;
  values.resize(*channels, values[0]);
  const ValueId input = node.inputs[1 - constant_port];
  return node.op == "Mul" ? Affine{input, values, Reals(*channels, 0)}
                          : Affine{input, Reals(*channels, 1), values};
}

// An infinite factor gives NaNs once it is multiplied out, where the model has none.
bool is_finite(const Tensor& floats) {
  return std::ranges::all_of(floats.values<float>(), [](float value) { return std::isfinite(value); });
}

// Hands the name of a constant that is about to fall out of use to its replacement.
ValueId replace_constant(Graph& graph, Use use, const Tensor& tensor) {
  const ValueId old = graph.node(use.node).inputs[use.port];
  if (graph.value(old).uses.size() > 1) return graph.add_constant(graph.value(old).name, tensor);
  graph.value(old).facts = Facts::of(tensor);
  return old;
}

bool fold_into_convolution(Graph& graph, NodeId id, Affine affine) {
  const NodeId conv_id = producer_if(graph, affine.input, "Conv");
  if (conv_id == absent || graph.value(affine.input).uses.size() != 1) return false;
  Node conv = graph.node(conv_id);
  conv.inputs.resize(3, absent);
  if (graph.producer(conv.inputs[1]) != nullptr || graph.producer(conv.inputs[2]) != nullptr) return false;

  const Tensor weights = graph.value(conv.inputs[1]).facts.value.clone();
  const Reals bias = conv.inputs[2] == absent ? Reals(affine.shift.size())
                                              : to_reals(graph.value(conv.inputs[2]).facts.value);
  const int64_t per_channel = split_at(weights.shape(), 0).inner;
  for (size_t channel = 0; channel < bias.size(); ++channel) {
    for (float& weight : weights.values<float>().subspan(channel * per_channel, per_channel))
      weight = static_cast<float>(weight * affine.scale[channel]);
    affine.shift[channel] += bias[channel] * affine.scale[channel];
  }
  const Tensor shift = cast(Tensor::list(affine.shift), DType::float32);
  if (!is_finite(weights) || !is_finite(shift)) return false;
  conv.inputs[1] = replace_constant(graph, {conv_id, 1}, weights);
  conv.inputs[2] = conv.inputs[2] == absent ? graph.add_constant(conv.name + "/bias", shift)
                                            : replace_constant(graph, {conv_id, 2}, shift);
  conv.outputs = {graph.node(id).outputs[0]};
  graph.remove_node(id);
  graph.replace_node(conv_id, std::move(conv));
  return true;
}

// On its own, a batch normalisation becomes plain arithmetic, which fuses with its neighbours in any layout.
bool spell_out(Graph& graph, NodeId id, const Affine& affine) {
  const std::string name = graph.node(id).name;
  Shape shape(graph.value(affine.input).facts.dims->size(), 1);
  shape[1] = std::ssize(affine.scale);
  const Tensor scale = cast(Tensor::of(shape, affine.scale), DType::float32),
               shift = cast(Tensor::of(shape, affine.shift), DType::float32);
  if (!is_finite(scale) || !is_finite(shift)) return false;
  const ValueId scaled = add_inferred(graph, name + "/scaled", "Mul",
                                      {affine.input, graph.add_constant(name + "/scale", scale)});
  return rewrite(graph, id, "Add", {scaled, graph.add_constant(name + "/shift", shift)});
}

}  // namespace

bool fold_scales(Graph& graph) {
  return sweep(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    const bool is_normalization = node.op == "BatchNormalization";
    if (!is_normalization && node.op != "Mul" && node.op != "Add") return false;
    const auto affine = is_normalization ? batch_normalization(graph, node) : arithmetic(graph, node);
    return affine &&
           (fold_into_convolution(graph, id, *affine) || (is_normalization && spell_out(graph, id, *affine)));
  });
}

}  // namespace actorflow
