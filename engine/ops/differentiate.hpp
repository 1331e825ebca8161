#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// A tensor, and the loss's gradient there.
struct Seed {
  ValueId value, gradient;
};

/// Adds the backward pass, in one reverse walk from the seeds. Returns the gradient of each source, or
/// `absent` for one on which no seed depends. One error names every operator on the way that has no gradient.
std::vector<ValueId> differentiate(Graph& graph, std::span<const Seed> seeds,
                                   std::span<const ValueId> sources);

/// By the name of a gradient that `differentiate` added: the names of the tensors that it is the gradient at.
std::map<std::string, Texts> gradient_names(const Graph& graph);

/// By value: whether it is a float that varies with one of the sources.
std::vector<bool> varying_with(const Graph& graph, std::span<const ValueId> sources);

}  // namespace actorflow
