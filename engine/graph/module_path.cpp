#include "engine/graph/module_path.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "engine/check.hpp"

namespace actorflow {
namespace {

bool is_within(std::string_view path, std::string_view outer) {
  return path.starts_with(outer) && (path.size() == outer.size() || path[outer.size()] == '.');
}

}  // namespace

std::string_view parent_module(std::string_view path) {
  const size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view common_module(std::string_view a, std::string_view b) {
  while (!a.empty() && !is_within(b, a)) a = parent_module(a);
  return a;
}

bool is_module_index(std::string_view part) {
  return !part.empty() && std::ranges::all_of(part, [](char c) { return c >= '0' && c <= '9'; });
}

bool module_matches(std::string_view pattern, std::string_view path) {
  return !path.empty() && !pattern.empty() &&
         fnmatch(fmt::format("*.{}.*", pattern).c_str(), fmt::format(".{}.", path).c_str(), 0) == 0;
}

std::string module_in_name(std::string_view name) {
  std::string path;
  std::string_view outer;
  for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
    const std::string_view scope = name.substr(0, slash);
    name.remove_prefix(slash + 1);
    if (scope.empty()) continue;
    // TorchScript repeats the name of a list in front of each of its members.
    if (!outer.empty() && scope.size() > outer.size() && is_within(scope, outer)) {
      path += scope.substr(outer.size());
    } else {
      path.append(path.empty() ? "" : ".").append(scope);
    }
    outer = scope;
  }
  return path;
}

std::string node_in_words(std::string_view name, std::string_view op, std::string_view path) {
  std::string text = fmt::format("node '{}'", name);
  if (!op.empty()) text += fmt::format(" ({})", op);
  if (!unspoken_module(name, path).empty()) text += fmt::format(" in {}", path);
  return text;
}

}  // namespace actorflow
