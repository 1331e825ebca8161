#include "engine/dump/selection.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include "engine/check.hpp"
#include "engine/dump/tables.hpp"
#include "engine/graph/module_path.hpp"

namespace actorflow {
namespace {

std::unique_ptr<RE2> pattern_in(const std::string& entry) {
  constexpr std::string_view opening = "name-regex(";
  if (!entry.starts_with(opening) || !entry.ends_with(')')) return nullptr;
  auto pattern =
      std::make_unique<RE2>(entry.substr(opening.size(), entry.size() - opening.size() - 1), RE2::Quiet);
  check(pattern->ok(), R"(kernels lists "{}", which is not a regular expression: {})", entry,
        pattern->error());
  return pattern;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j)
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
  }
  return row.back();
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
  if (const auto pattern = pattern_in(entry)) {
    for (const std::string& name : known_names_) {
      const auto module = modules_.find(name);
      if (!RE2::FullMatch(name, *pattern) &&
          (module == modules_.end() || !RE2::FullMatch(module->second, *pattern)))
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
  constexpr size_t shown = 3, compared_length = 200;
  const auto plain = [](const std::string& text) { return lower_case(text.substr(0, compared_length)); };
  std::set<std::pair<size_t, std::string>> ranked;
  for (const std::string& name : known_names_) ranked.emplace(edit_distance(plain(entry), plain(name)), name);
  Texts nearest;
  for (auto next = ranked.begin(); next != ranked.end() && nearest.size() < shown; ++next)
    nearest.push_back(next->second);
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
