#pragma once

#include "engine/mesh/parameters.hpp"

#include <functional>

namespace actorflow {

/// Sixteen hexadecimal digits that follow from the names, shapes and bits of row-major tensors.
std::string digest_of(const NamedTensors& tensors);

/// The same for tensors that are fetched one at a time. The names must be in order.
std::string digest_of(const Texts& names, const std::function<Tensor(const std::string&)>& fetch);

/// The same for what a graph computes: its nodes, their settings, its constants and its parameters' names.
std::string digest_of(const Graph& graph);

}  // namespace actorflow
