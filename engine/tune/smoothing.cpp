#include "engine/tune/smoothing.hpp"

#include <algorithm>
#include <cmath>

#include "engine/median.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tune/tunables.hpp"

namespace actorflow {
namespace {

// How many times smaller the squared error must get. A Mul takes time, so it must earn more.
constexpr double least_gain = 1.1, least_gain_for_mul = 2;

std::vector<NodeId> linear_readers(const Graph& graph, ValueId id) {
  std::vector<NodeId> readers;
  for (Use use : graph.value(id).uses) {
    if (use.port == 0 && is_weighted(graph, use.node) && is_linear_layer(graph.node(use.node)))
      readers.push_back(use.node);
  }
  return readers;
}

const Tensor& weights_of(const Graph& graph, NodeId id) {
  return graph.value(graph.node(id).inputs[1]).facts.value;
}

// The constants that scale and shift a tensor's channels.
struct Affine {
  std::vector<Use> constants;
  /// Whether nothing else reads the tensors on the way from them.
  bool is_private = true;
};

std::optional<Affine> affine_before(const Graph& graph, ValueId id) {
  const auto& dims = graph.value(id).facts.dims;
  if (!dims || dims->empty() || !dims->back().is_fixed()) return std::nullopt;
  const auto is_per_channel = [&](ValueId constant) {
    const Facts& facts = graph.value(constant).facts;
    return graph.value(constant).is_constant() && facts.dtype == DType::float32 &&
           facts.dims == Dims{dims->back()};
  };
  for (Affine affine; graph.producer(id) != nullptr && is_rewritable(graph, graph.value(id).producer);) {
    const Node& node = *graph.producer(id);
    const bool is_norm = is_one_of(node, {"LayerNormalization", "RMSNormalization"}) && node.outputs[0] == id;
    if (!is_norm && !is_one_of(node, {"Reshape", "Add", "Mul"})) break;
    const int32_t data = is_one_of(node, {"Add", "Mul"}) && graph.value(node.inputs[0]).is_constant() ? 1 : 0;
    for (int32_t port = 0; node.op != "Reshape" && port < std::ssize(node.inputs); ++port) {
      if (port == data || node.inputs[port] == absent) continue;
      if (!is_per_channel(node.inputs[port])) return std::nullopt;
      affine.constants.push_back({graph.value(id).producer, port});
    }
    if (is_norm || node.op == "Mul") return affine;
    id = node.inputs[data];
    const Value& source = graph.value(id);
    if (!source.facts.dims || source.facts.dims->empty() || source.facts.dims->back() != dims->back()) break;
    affine.is_private &= source.uses.size() == 1;
  }
  return std::nullopt;
}

// Calls `visit(weight, input channel, output channel)`.
void for_each_weight(const Tensor& weights, size_t output_axis, const auto& visit) {
  float* weight = weights.data<float>();
  for (int64_t row = 0; row < weights.shape()[0]; ++row) {
    for (int64_t column = 0; column < weights.shape()[1]; ++column)
      visit(*weight++, output_axis == 0 ? column : row, output_axis == 0 ? row : column);
  }
}

// The squared error of the layers' results, up to a factor. Each factor's rounding is in proportion to the
// largest value that shares its scale, and is multiplied by the other factor.
double rounding_noise(const Graph& graph, const std::vector<NodeId>& readers, const ChannelSizes& sizes,
                      const Reals& divisors) {
  double peak = 0, input_energy = 0, noise = 0;
  for (size_t channel = 0; channel < divisors.size(); ++channel) {
    peak = std::max(peak, sizes.peaks[channel] / divisors[channel]);
    input_energy += sizes.squares[channel] / static_cast<double>(sizes.rows) / std::pow(divisors[channel], 2);
  }
  for (NodeId id : readers) {
    const size_t axis = output_channel_axis(graph.node(id));
    Reals largest_squares(weights_of(graph, id).shape()[axis]);
    for_each_weight(weights_of(graph, id), axis, [&](float weight, int64_t input, int64_t output) {
      const double scaled = weight * divisors[input];
      noise += peak * peak * scaled * scaled;
      largest_squares[output] = std::max(largest_squares[output], scaled * scaled);
    });
    for (double square : largest_squares) noise += input_energy * square;
  }
  return noise;
}

// Only the channels above the median are divided. One that was quiet on the samples may not be on others.
Reals divisors_at(const ChannelSizes& sizes, double strength) {
  const double usual = median(sizes.peaks);
  Reals divisors;
  for (double peak : sizes.peaks)
    divisors.push_back(usual > 0 && peak > usual ? std::pow(peak / usual, strength) : 1);
  return divisors;
}

Tensor divided(Reals values, const Reals& divisors) {
  std::ranges::transform(values, divisors, values.begin(), std::divides{});
  return cast(Tensor::list(values), DType::float32);
}

void set_constant(Graph& graph, Use use, const Tensor& tensor) {
  const ValueId old = graph.node(use.node).inputs[use.port];
  graph.set_input(use, graph.add_constant(graph.value(old).name + "/smoothed", tensor));
  if (graph.value(old).uses.empty()) graph.remove_value(old);
}

}  // namespace

void ChannelSizes::add(const Tensor& tensor) {
  const int64_t channels = tensor.shape().back();
  peaks.resize(channels);
  squares.resize(channels);
  for (const float *value = tensor.data<float>(), *end = value + tensor.count(); value != end; ++rows) {
    for (int64_t channel = 0; channel < channels; ++channel, ++value) {
      peaks[channel] = std::max<double>(peaks[channel], std::abs(*value));
      squares[channel] += double{*value} * *value;
    }
  }
}

std::set<ValueId> smoothable_tensors(const Graph& graph) {
  std::set<ValueId> tensors;
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (!linear_readers(graph, id).empty() && affine_before(graph, id)) tensors.insert(id);
  }
  return tensors;
}

void smooth(Graph& graph, ValueId id, const ChannelSizes& sizes) {
  const std::vector<NodeId> readers = linear_readers(graph, id);
  const Affine affine = affine_before(graph, id).value();
  const bool is_absorbed = affine.is_private && readers.size() == graph.value(id).uses.size();
  const Reals ones(sizes.peaks.size(), 1);
  double least =
      rounding_noise(graph, readers, sizes, ones) / (is_absorbed ? least_gain : least_gain_for_mul);
  Reals divisors;
  for (double strength : {0.5, 0.75, 1.0}) {
    const Reals tried = divisors_at(sizes, strength);
    if (const double noise = rounding_noise(graph, readers, sizes, tried); noise < least) {
      least = noise;
      divisors = tried;
    }
  }
  if (divisors.empty()) return;

  if (is_absorbed) {
    for (Use use : affine.constants)
      set_constant(
          graph, use,
          divided(to_reals(graph.value(graph.node(use.node).inputs[use.port]).facts.value), divisors));
  } else {
    const std::string name = graph.value(id).name + "/smoothed";
    const ValueId smoothed = add_inferred(
        graph, name, "Mul", {id, graph.add_constant(name + "/factors", divided(ones, divisors))});
    for (NodeId reader : readers) graph.set_input({reader, 0}, smoothed);
  }
  for (NodeId reader : readers) {
    const Tensor weights = weights_of(graph, reader).clone();
    for_each_weight(
        weights, output_channel_axis(graph.node(reader)),
        [&](float& weight, int64_t input, int64_t) { weight *= static_cast<float>(divisors[input]); });
    set_constant(graph, {reader, 1}, weights);
  }
}

}  // namespace actorflow
