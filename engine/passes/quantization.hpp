#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/plan_options.hpp"

// The passes that let a quantised model run on integers. They only act on inference for the CPU, and not
// under float16, which would round the scales.
namespace actorflow {

/// Replaces each QuantizeLinear and DequantizeLinear pair by one FakeQuantize, and each pair of Casts through
/// bfloat16 by a RoundToBFloat16. QLinearConv and QLinearMatMul are first written as such pairs around
/// floats.
bool pair_roundings(Graph& graph, const PlanOptions& options);

/// Keeps a matmul's weights as integers, where the model would dequantise them for it.
bool quantize_matmuls(Graph& graph, const PlanOptions& options);

/// Removes the roundings that fusion has left, and records them in `Facts::rounded_to`. From there on,
/// quantising and dequantising are conversions like any other.
bool store_rounded(Graph& graph, const PlanOptions& options);

inline bool reads_quantization(const PlanOptions& options) {
  return options.target == Target::cpu && !options.training && options.precision != Precision::fp16;
}

/// For each value, the narrower type that holds it exactly, if the graph shows one. `inputs` gives the same
/// for the graph's inputs.
std::vector<std::optional<Form>> exact_storage(const Graph& graph,
                                               const std::vector<std::optional<Form>>& inputs = {});

}  // namespace actorflow
