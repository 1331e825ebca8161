#pragma once

#include <functional>

#include "engine/graph/graph.hpp"

namespace actorflow {

/// When a node of a training graph computes.
enum class Phase : uint8_t {
  forward,
  /// In each micro-batch's second turn. Accumulate is here.
  backward,
  /// Only after a step's last micro-batch.
  update,
};

/// By node. The Turn node and the graph's input are forward, and its output is backward.
std::vector<Phase> phases_of(const Graph& graph);

/// Adds the control edges of a training step: the Turn node parts the passes, work that the backward pass
/// needs waits until then, and a parameter changes only after it has been read. `is_view` says which nodes
/// give their input's own memory.
void order_training(Graph& graph, const std::function<bool(NodeId)>& is_view);

bool writes_in_place(const Node& node, size_t port);

/// The Parameter node's output that a writer's input stands for, through conversions and earlier writers.
ValueId parameter_behind(const Graph& graph, ValueId value);

}  // namespace actorflow
