// Why `tune` gave each node its precision. A tuned model keeps this in its metadata, for `explain`.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// `notes` is by the names of nodes.
void set_tuning_notes(Graph& graph, const std::map<std::string, std::string>& notes);
bool has_tuning_notes(const Graph& graph);
/// Empty where there is none.
std::string tuning_note(const Graph& graph, const std::string& node);

}  // namespace actorflow
