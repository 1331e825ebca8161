// PyTorch's exporters optimise for inference, in ways that keep a model's outputs and change how it trains.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The parameters of a file that does not list them: by their roles, and by what the exporter left of
/// PyTorch's own list.
std::vector<ValueId> guess_parameters(const Graph& graph);

/// Fails, saying how to export the model, on signs that parameters were merged, untied or folded.
void check_export_is_faithful(const Graph& graph, const std::set<std::string>& trained);

/// The first few names, quoted, and how many more there are.
std::string abridged(const Texts& names);

}  // namespace actorflow
