#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/model_options.hpp"

namespace actorflow::test {

inline constexpr int thread_counts[] = {1, 2, 5};

/// Runs each candidate of each node on its own, between guard bytes and on poisoned memory. It must match the
/// portable kernels, leave its padding zero, and give the same bits at each thread count.
/// Returns the names of the kernels that ran.
std::set<std::string> check_candidates(const Graph& graph, const std::vector<Tensor>& inputs,
                                       const ModelOptions& options, double tolerance);

}  // namespace actorflow::test
