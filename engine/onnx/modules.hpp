// Finds each node's module path in what the exporters leave behind.
#pragma once

#include <onnx/onnx_pb.h>

#include <optional>

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The key of a node's metadata under which the engine itself writes the path.
inline constexpr std::string_view module_key = "actorflow.module";

/// What a node's metadata or its name says. An empty path is the model's outermost module.
std::optional<std::string> declared_module(const onnx::NodeProto& node);

/// Gives modules to the nodes that declare none, from the names of their outputs and weights, or else from
/// their neighbours.
void infer_modules(Graph& graph, std::span<const NodeId> undeclared);

}  // namespace actorflow
