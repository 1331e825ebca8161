// Time by the user's modules, as a tree in which the layers that repeat share a row.
#include <set>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

constexpr std::string_view outside_modules = "(no module)";

struct Module {
  /// With all that is inside it.
  ModuleProfile sum;
  double steady_ms = 0;
  /// The operators of its own nodes.
  std::set<std::string> ops;
  std::map<std::string, Module> parts;
};

// Modules that share a row.
struct Group {
  std::string name;
  std::vector<const Module*> members;

  double ms() const {
    double sum = 0;
    for (const Module* module : members) sum += module->sum.busy_ms();
    return sum;
  }
};

void add_node(ModuleProfile& sum, const NodeProfile& node) {
  add_work(sum, node);
  if (node.phase == "forward") sum.forward_ms += node.busy_ms();
  if (node.phase == "backward") sum.backward_ms += node.busy_ms();
  if (node.phase == "update") sum.update_ms += node.busy_ms();
}

void file_node(Module& root, const NodeProfile& node) {
  // A damaged trace could otherwise overflow the stack.
  constexpr int max_depth = 32;
  const std::string_view path = node.module.empty() ? outside_modules : node.module;
  Module* module = &root;
  for (size_t start = 0, end = 0, depth = 0; end != std::string_view::npos && depth < max_depth; ++depth) {
    end = path.find('.', start);
    module = &module->parts[std::string(path.substr(start, end - start))];
    module->sum.name = path.substr(0, end);
    add_node(module->sum, node);
    module->steady_ms +=
        node.device_ms > 0 ? node.device_ms : node.median_ms * static_cast<double>(node.firings);
    start = end + 1;
  }
  module->ops.insert(node.op);
}

// Members of a list repeat each other if they have the same parts, or with none the same operators.
std::set<std::string> structure_of(const Module& module) {
  if (module.parts.empty()) return module.ops;
  std::set<std::string> names;
  for (const auto& [name, part] : module.parts) names.insert("." + name);
  return names;
}

// Such as `{0,2-5}`.
std::string places_text(std::vector<std::string> places) {
  if (places.size() == 1) return places[0];
  std::ranges::sort(places, {}, [](const std::string& place) { return std::pair(place.size(), place); });
  const auto number = [&](size_t at) { return std::strtoull(places[at].c_str(), nullptr, 10); };
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < places.size(); first = ++last) {
    while (last + 1 < places.size() && number(last + 1) == number(last) + 1) ++last;
    runs.push_back(first == last ? places[first] : fmt::format("{}-{}", places[first], places[last]));
  }
  return fmt::format("{{{}}}", fmt::join(runs, ","));
}

// The longest is first.
std::vector<Group> parts_of(const Group& group) {
  std::map<std::string, std::vector<const Module*>> by_name;
  for (const Module* module : group.members) {
    for (const auto& [name, part] : module->parts) by_name[name].push_back(&part);
  }
  const std::string prefix = group.name.empty() ? "" : group.name + ".";
  std::vector<Group> groups;
  std::map<std::set<std::string>, std::vector<std::string>> places;
  for (const auto& [name, members] : by_name) {
    if (is_module_index(name)) {
      places[structure_of(*members[0])].push_back(name);
    } else {
      groups.push_back({prefix + name, members});
    }
  }
  for (const auto& [structure, alike] : places) {
    Group& folded =
        groups.emplace_back(prefix + (places.size() == 1 && alike.size() > 1 ? "*" : places_text(alike)));
    for (const std::string& place : alike)
      std::ranges::copy(by_name[place], std::back_inserter(folded.members));
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::ms);
  return groups;
}

ModuleProfile row_of(const Group& group, int64_t depth, double whole_ms) {
  ModuleProfile row{{group.name}, depth, std::ssize(group.members)};
  std::vector<double> times, steady_times, operations;
  for (const Module* module : group.members) {
    add_work(row, module->sum);
    for (const auto field :
         {&ModuleProfile::forward_ms, &ModuleProfile::backward_ms, &ModuleProfile::update_ms})
      row.*field += module->sum.*field;
    times.push_back(module->sum.busy_ms());
    steady_times.push_back(module->steady_ms);
    operations.push_back(module->sum.operations);
  }
  set_rates(row, whole_ms);
  if (row.repeats == 1) return row;
  const Module& longest = *group.members[std::ranges::max_element(times) - times.begin()];
  const ModuleProfile& slowest = longest.sum;
  if (const double usual = median(std::move(steady_times)); usual > 0)
    row.slowest_steady = longest.steady_ms / usual;
  row.slowest = slowest.name;
  row.slowest_ms = slowest.busy_ms();
  row.median_ms = median(std::move(times));
  if (const double usual = median(std::move(operations)); usual > 0)
    row.slowest_work = slowest.operations / usual;
  return row;
}

void list(std::vector<ModuleProfile>& rows, const Group& group, int64_t depth, double whole_ms) {
  const std::vector<Group> parts = parts_of(group);
  const bool only_wraps = parts.size() == 1 && std::ranges::all_of(group.members, [](const Module* module) {
                            return module->ops.empty();
                          });
  const bool has_row = !group.name.empty() && !only_wraps;
  if (has_row) rows.push_back(row_of(group, depth, whole_ms));
  for (const Group& part : parts) list(rows, part, depth + (has_row ? 1 : 0), whole_ms);
}

}  // namespace

std::vector<ModuleProfile> sum_modules(const std::vector<NodeProfile>& nodes) {
  if (std::ranges::all_of(nodes, &std::string::empty, &NodeProfile::module)) return {};
  Module root;
  for (const NodeProfile& node : nodes) {
    root.sum.total_ms += node.total_ms;
    file_node(root, node);
  }
  std::vector<ModuleProfile> rows;
  list(rows, {"", {&root}}, 0, root.sum.total_ms);
  return rows;
}

}  // namespace actorflow
