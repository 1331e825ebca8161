// A module path, such as `layers.2.attn.q_proj`, says which part of the user's model a node came from.
#pragma once

#include <string>
#include <string_view>

namespace actorflow {

/// The module that encloses one, or nothing at the top.
std::string_view parent_module(std::string_view path);

/// The innermost module that holds both.
std::string_view common_module(std::string_view a, std::string_view b);

/// Whether a part of a path is a place in a list, such as the `2` of `layers.2`.
bool is_module_index(std::string_view part);

/// Whether a pattern, such as `layers.2` or `layers.*.attn`, names the module or one that encloses it. It may
/// leave out the outer modules.
bool module_matches(std::string_view pattern, std::string_view path);

/// The module in a name with slashes: `layer3.0.conv1` for `/layer3/layer3.0/conv1/Conv`.
std::string module_in_name(std::string_view name);

/// The module of a node, where its name does not show it already.
inline std::string_view unspoken_module(std::string_view name, std::string_view path) {
  return name.starts_with(path) || module_in_name(name).starts_with(path) ? "" : path;
}

/// Such as `node 'val_7' (Gemm) in layers.2.fc`. An empty operator is left out.
std::string node_in_words(std::string_view name, std::string_view op, std::string_view path);

}  // namespace actorflow
