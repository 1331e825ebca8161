#include "engine/graph/size_names.hpp"

#include <algorithm>

#include "engine/check.hpp"

namespace actorflow {
namespace {

std::string sizes_attribute(const std::string& input) { return "sizes of " + input; }

// Calls `visit(input, axis, name)` for each axis that has a name.
template <class Visit>
void for_each_named_size(const Graph& graph, const Visit& visit) {
  for (ValueId id : graph.inputs()) {
    const Value& input = graph.value(id);
    const Texts names = graph.node(graph.input_node()).attributes.texts(sizes_attribute(input.name), Texts{});
    for (size_t axis = 0; axis < names.size() && input.facts.has_rank(names.size()); ++axis) {
      if (!names[axis].empty()) visit(id, axis, names[axis]);
    }
  }
}

// Calls `set(input, axis, size)` for each axis that an entry names, and erases that entry.
template <class Set>
void take_named_sizes(const Graph& graph, std::map<std::string, Shape>& shapes, const Set& set) {
  Texts inputs;
  for (ValueId id : graph.inputs()) inputs.push_back(graph.value(id).name);
  std::erase_if(shapes, [&](const auto& entry) {
    const auto& [given, shape] = entry;
    if (std::ranges::count(inputs, given) != 0) return false;
    std::set<std::string> known;
    for_each_named_size(graph, [&](ValueId id, size_t axis, const std::string& name) {
      known.insert(name);
      if (name != given) return;
      check(shape.size() == 1 && shape[0] >= 0, "'{}' names one size, so it cannot be {}", given, shape);
      set(id, axis, shape[0]);
    });
    check(known.contains(given), "a shape is given for '{}', but the model's inputs are {}{}", given, inputs,
          known.empty() ? "" : fmt::format(", and its sizes are {}", Texts(known.begin(), known.end())));
    return true;
  });
}

}  // namespace

void name_sizes(Graph& graph, const std::string& input, Texts names) {
  if (!std::ranges::all_of(names, &std::string::empty))
    graph.attributes(graph.input_node()).set(sizes_attribute(input), std::move(names));
}

std::map<uint64_t, std::string> size_names_by_symbol(const Graph& graph) {
  std::map<uint64_t, std::string> names;
  for_each_named_size(graph, [&](ValueId id, size_t axis, const std::string& name) {
    if (const Dim size = graph.value(id).facts.dims.value()[axis]; !size.is_fixed())
      names.emplace(size.symbol(), name);
  });
  return names;
}

void fix_named_sizes(Graph& graph, std::map<std::string, Shape>& shapes) {
  take_named_sizes(graph, shapes, [&](ValueId id, size_t axis, int64_t size) {
    Facts& facts = graph.value(id).facts;
    facts.dims.value()[axis] = size;
    stored_bytes({facts.dtype, {}}, facts.nominal_shape());
  });
}

std::map<std::string, Shape> with_whole_shapes(const Graph& graph, std::map<std::string, Shape> shapes) {
  std::map<std::string, Shape> whole;
  take_named_sizes(graph, shapes, [&](ValueId id, size_t axis, int64_t size) {
    const Value& input = graph.value(id);
    whole.try_emplace(input.name, input.facts.nominal_shape()).first->second[axis] = size;
  });
  shapes.merge(whole);
  return shapes;
}

}  // namespace actorflow
