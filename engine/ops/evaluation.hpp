#pragma once

#include "engine/graph/graph.hpp"
#include "engine/ops/operator.hpp"

// Computing on the spot with portable kernels: for folding constants, and as the reference that tuned kernels
// are held to. Inputs may have any layout. A port that is left out holds no tensor.
namespace actorflow {

/// The dtype in which an operator's portable kernel takes a port that is declared as `dtype`.
DType portable_dtype(const Operator& op, DType dtype);

/// Whether a kernel has anything to write. An output that is not allocated yet counts.
bool has_work(std::span<Tensor* const> outputs);

/// Runs the portable kernel of a node whose outputs `site` describes.
std::vector<Tensor> compute_portably(const Site& site, std::vector<Tensor> inputs,
                                     RunContext run_context = {});

std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs,
                             RunContext run_context = {});

/// Every value of a graph, by id.
std::vector<Tensor> evaluate_values(const Graph& graph, const std::vector<Tensor>& inputs,
                                    RunContext run_context = {});
/// A graph's outputs.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs,
                             RunContext run_context = {});

/// A kernel, followed by `own_strings` on each of its outputs.
Compute owning_strings(Compute kernel);

}  // namespace actorflow
