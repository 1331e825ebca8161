#pragma once

#include "engine/mesh/parameters.hpp"

namespace actorflow {

/// Sixteen hexadecimal digits that follow from the names, shapes and bits of row-major tensors.
std::string digest_of(const NamedTensors& tensors);

/// The same for what a graph computes: its nodes, their settings, its constants and its parameters' names.
std::string digest_of(const Graph& graph);

}  // namespace actorflow
