#include "engine/dump/selection.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/dump/tables.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/graph/node_pattern.hpp"
#include "engine/spelling.hpp"

namespace actorflow {
namespace {

NodePattern pattern_in(const std::string& entry) {
  return in_context([] { return "kernels"; }, [&] { return NodePattern(entry); });
}

}  // namespace

std::vector<NodeId> members_of(const Node& node) {
  if (!node.body) return {};
  auto members = node.body->order();
  std::erase_if(members,
                [&](NodeId id) { return id == node.body->input_node() || id == node.body->output_node(); });
  return members;
}

void check_kernel_patterns(const Texts& kernels) {
  for (const std::string& entry : kernels) pattern_in(entry);
}

Selection::Selection(const Graph& graph, const DumpOptions& options, const Graph* whole)
    : takes_all_(options.nodes == DumpNodes::all) {
  for (ValueId input : graph.inputs()) known_names_.push_back(graph.value(input).name);
  known_ops_.insert("parameter");
  collect(graph);
  if (whole != nullptr) collect(*whole);
  // A name that needs no change keeps its spelling, whichever comes first in the graph.
  for (const std::string& name : known_names_) {
    if (file_label(name) == name) label(name);
  }
  for (const std::string& name : known_names_) label(name);

  if (options.nodes == DumpNodes::listed) {
    takes_all_ = std::ranges::all_of(options.kernels, &std::string::empty);
    if (takes_all_) options.warn("kernels lists no node, so every node is dumped");
    for (const std::string& entry : options.kernels) {
      if (!entry.empty()) take_kernel(entry, options.warn);
    }
  } else if (options.nodes == DumpNodes::marked) {
    names_ = options.marked;
    if (names_.empty()) options.warn("dump_mode is 2, so nothing is dumped until a node is marked");
    for (const std::string& name : options.marked) {
      if (!labels_.contains(name) && !take_modules(name))
        options.warn(fmt::format("no node is called '{}'{}", name, near_names(name)));
    }
  }
}

void Selection::collect(const Graph& graph) {
  for (NodeId id : graph.order()) {
    if (id == graph.input_node() || id == graph.output_node()) continue;
    const Node& node = graph.node(id);
    known_names_.push_back(node.name);
    known_ops_.insert(lower_case(node.op));
    if (!node.module.empty()) modules_[node.name] = node.module;
    if (node.body) collect(*node.body);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) collect(**subgraph);
    }
  }
}

void Selection::take_kernel(const std::string& entry, const Warn& warn) {
  if (labels_.contains(entry)) return void(names_.insert(entry));
  bool matches = false;
  if (const NodePattern pattern = pattern_in(entry); pattern.is_regex()) {
    for (const std::string& name : known_names_) {
      const auto module = modules_.find(name);
      if (!pattern.matches({.name = name, .module = module == modules_.end() ? "" : module->second}))
        continue;
      names_.insert(name);
      matches = true;
    }
  } else {
    const std::string& part = *op_parts_.insert(lower_case(entry)).first;
    matches = std::ranges::any_of(
                  known_ops_, [&](const std::string& op) { return op.find(part) != std::string::npos; }) ||
              take_modules(entry);
  }
  if (!matches) warn(fmt::format("the kernels entry '{}' matches no node{}", entry, near_names(entry)));
}

bool Selection::take_modules(const std::string& pattern) {
  bool matches = false;
  for (const auto& [name, module] : modules_) {
    if (!module_matches(pattern, module)) continue;
    names_.insert(name);
    matches = true;
  }
  return matches;
}

std::string Selection::near_names(const std::string& entry) const {
  constexpr size_t shown = 3;
  const Texts nearest = nearest_names(entry, known_names_, shown);
  return nearest.empty() ? "" : fmt::format("; the nearest names are '{}'", fmt::join(nearest, "', '"));
}

bool Selection::takes_op(const std::string& op) const {
  return takes_all_ || std::ranges::any_of(op_parts_, [type = lower_case(op)](const std::string& part) {
           return type.find(part) != std::string::npos;
         });
}

const std::string& Selection::label(const std::string& name) {
  const auto [entry, is_new] = labels_.try_emplace(name, file_label(name));
  for (int suffix = 2; is_new && !labels_taken_.insert(entry->second).second; ++suffix)
    entry->second = fmt::format("{}-{}", file_label(name), suffix);
  return entry->second;
}

}  // namespace actorflow
