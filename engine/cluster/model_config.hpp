// Reads a Hugging Face `config.json`.
#pragma once

#include <filesystem>
#include <variant>

#include "engine/cluster/gpt.hpp"
#include "engine/cluster/llama.hpp"

namespace actorflow {

using ModelSizes = std::variant<GptSizes, LlamaSizes>;

/// The forward graph, with only its first `layers`.
Graph graph_of(ModelSizes sizes, int64_t layers, int tensor_parts);
/// Whether any layer costs what any other does.
bool has_equal_layers(const ModelSizes& sizes);

/// Whether a path names such a file, or a folder that should hold one.
bool is_model_config(const std::filesystem::path& path);

/// A `sequence` of 0 stands for the longest that the model takes. Fails with `Unsupported` for an
/// architecture that is not built in.
ModelSizes parse_model_config(std::string_view json, int64_t sequence = 0);
ModelSizes read_model_config(const std::filesystem::path& path, int64_t sequence = 0);

}  // namespace actorflow
