#pragma once

#include "engine/graph/graph.hpp"
#include "engine/mesh/parallel_layout.hpp"

namespace actorflow {

/// An input with this in front of a tensor's name stands for that tensor's shape, on a stage that does not
/// compute it. It has an extra first axis of size 0, and so no elements.
inline constexpr std::string_view shape_input_prefix = "actorflow/shape/";

/// A graph whose metadata has this key gets equally many layers on each stage, as in Megatron, even where its
/// ends have more work.
inline const std::string even_stages_key = "actorflow.even_stages";

/// Cuts a forward graph with its loss attached into stages of about equal work, joined by Send and Receive.
/// All have the graph's inputs, then one for each BatchTotal, and the loss's sum and count as outputs, which
/// are zero except on the last. A parameter that several use says which in its attribute `stages`.
///
/// In an interleaved pipeline, chunk `c` of the model is on stage `c % stages`. The attribute `pass` of a
/// Send or a Receive says which of the stage's chunks it belongs to.
std::vector<Graph> cut_stages(Graph graph, const ParallelLayout& layout);

}  // namespace actorflow
