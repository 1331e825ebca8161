// The names that a file gives to the open sizes of its inputs, such as `batch_size`. They are for users:
// exporters reuse names, so planning never takes two sizes to be equal for having one.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// One name for each axis of an input, empty where the axis has none.
void name_sizes(Graph& graph, const std::string& input, Texts names);

/// The names of the open sizes, by their symbols. A size that is known to equal an input's has its symbol.
std::map<uint64_t, std::string> size_names_by_symbol(const Graph& graph);

/// Takes the entries that name a size, and not an input, out of `shapes`, and fixes the axes with those
/// names. Fails on a name that is neither.
void fix_named_sizes(Graph& graph, std::map<std::string, Shape>& shapes);

/// The shapes with each such entry written out as the shapes of the inputs that have it. Their other open
/// sizes are nominal.
std::map<std::string, Shape> with_whole_shapes(const Graph& graph, std::map<std::string, Shape> shapes);

}  // namespace actorflow
