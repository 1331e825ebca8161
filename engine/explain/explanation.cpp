#include "engine/explain/explanation.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/graph/listing.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/graph/size_names.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/place/placement.hpp"
#include "engine/place/shardings.hpp"
#include "engine/plan/phases.hpp"

namespace actorflow {
namespace {

std::vector<Form> present(const std::vector<Form>& forms, const std::vector<ValueId>& ports) {
  std::vector<Form> kept;
  for (size_t port = 0; port < ports.size(); ++port) {
    if (ports[port] != absent) kept.push_back(forms[port]);
  }
  return kept;
}

Texts texts_of(const std::vector<Form>& forms) {
  Texts texts;
  for (const Form& form : forms) texts.push_back(format_as(form));
  return texts;
}

using Shapes = std::vector<std::optional<Dims>>;

Shapes shapes_of(const Graph& graph, const std::vector<ValueId>& ports) {
  Shapes shapes;
  for (ValueId id : ports) {
    if (id != absent) shapes.push_back(graph.value(id).facts.dims);
  }
  return shapes;
}

// An open size reads as its name, or else as `~128`, the size at which its costs were estimated.
std::string size_text(const Explanation& plan, Dim size) {
  const auto name = plan.size_names.find(size.symbol());
  return name == plan.size_names.end() ? to_string(size) : name->second;
}

std::string shape_text(const Explanation& plan, const std::optional<Dims>& shape) {
  if (!shape) return "[...]";
  Texts sizes;
  for (Dim size : *shape) sizes.push_back(size_text(plan, size));
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

nlohmann::ordered_json shapes_json(const Explanation& plan, const Shapes& shapes) {
  auto list = nlohmann::ordered_json::array();
  for (const auto& shape : shapes) {
    auto& sizes = list.emplace_back();
    if (!shape) continue;
    sizes = nlohmann::ordered_json::array();
    for (Dim size : *shape)
      sizes.push_back(size.is_fixed() ? nlohmann::ordered_json(size.size())
                                      : nlohmann::ordered_json(size_text(plan, size)));
  }
  return list;
}

void add_shardings(const Plan& plan, std::vector<Explanation::Entry>& entries) {
  const auto shardings = shardings_in(plan);
  const auto phases = phases_of(plan.graph);
  const auto texts = [&](const std::vector<ValueId>& ports) {
    Texts found;
    for (ValueId id : ports) {
      if (id != absent) found.push_back(shardings[id] ? format_as(*shardings[id]) : "the rank's own");
    }
    return found;
  };
  for (size_t place = 0; NodeId id : plan.order) {
    const Node& node = plan.graph.node(id);
    Explanation::Entry& entry = entries[place++];
    entry.input_shardings = texts(node.inputs);
    entry.output_shardings = texts(node.outputs);
    const bool reshards =
        node.op == "TakeShard" || node.op == "JoinShards" || node.op == "CountOnce" ||
        (plan.kernel(id).provider == Provider::collective && node.attributes.text("group") == "tensor");
    entry.is_conversion |= reshards && phases[id] != Phase::update;
  }
}

double microseconds(Cost cost) { return static_cast<double>(cost) / 1000; }

}  // namespace

Explanation explain_plan(const Plan& plan) {
  const Agreement& agreement = plan.agreement;
  Explanation result{.cost = agreement.cost,
                     .greedy_cost = agreement.greedy_cost,
                     .optimal = agreement.is_optimal,
                     .largest_table = agreement.largest_table,
                     .size_names = size_names_by_symbol(plan.graph)};
  for (NodeId id : plan.order) {
    const Node& node = plan.graph.node(id);
    const Candidate& kernel = plan.kernel(id);
    result.nodes.push_back({node.name, node.op, std::string(format_as(kernel.provider)), kernel.kernel,
                            present(kernel.inputs, node.inputs), present(kernel.outputs, node.outputs),
                            kernel.cost, member_names(node), node.is_conversion});
    result.nodes.back().module = node.module;
    result.nodes.back().input_shapes = shapes_of(plan.graph, node.inputs);
    result.nodes.back().output_shapes = shapes_of(plan.graph, node.outputs);
  }
  if (plan.placement && plan.placement->ranks > 1) add_shardings(plan, result.nodes);
  for (size_t place = 0; NodeId id : plan.order)
    result.conversions +=
        result.nodes[place++].is_conversion && plan.kernel(id).storage != Storage::view ? 1 : 0;
  return result;
}

std::string Explanation::table() const {
  std::vector<Texts> rows{{"node", "op", "provider", "kernel", "output", "shape", "est. us"}};
  const bool is_split =
      std::ranges::any_of(nodes, [](const Entry& node) { return !node.output_shardings.empty(); });
  if (is_split) rows[0].insert(rows[0].end() - 1, "sharding");
  const bool shows_modules = std::ranges::any_of(
      nodes, [](const Entry& node) { return !unspoken_module(node.name, node.module).empty(); });
  if (shows_modules) rows[0].insert(rows[0].begin() + 1, "module");
  for (const Entry& node : nodes) {
    const std::string op =
        node.members.empty() ? node.op : fmt::format("{} ({} fused)", node.op, node.members.size());
    rows.push_back({node.name, op, node.provider, node.kernel,
                    node.outputs.empty() ? "" : format_as(node.outputs[0]),
                    node.outputs.empty() ? "" : shape_text(*this, node.output_shapes[0]),
                    fmt::format("{:.1f}", microseconds(node.cost))});
    if (is_split)
      rows.back().insert(rows.back().end() - 1, node.outputs.empty() ? "" : node.output_shardings[0]);
    if (shows_modules) rows.back().insert(rows.back().begin() + 1, node.module);
  }
  std::vector<size_t> widths(rows[0].size());
  for (const Texts& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const Texts& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column)
      text += fmt::format("{:<{}}  ", row[column], widths[column]);
    text += fmt::format("{:>{}}\n", row.back(), widths.back());
  }
  return text + fmt::format(
                    "\nNodes: {}. Conversions: {}. Estimated time on one core: {:.1f} us, {}; the greedy "
                    "plan takes {:.1f} us.\n",
                    nodes.size(), conversions, microseconds(cost),
                    optimal ? "which is optimal" : "not proven optimal", microseconds(greedy_cost));
}

std::string Explanation::json() const {
  auto list = nlohmann::ordered_json::array();
  for (const Entry& node : nodes) {
    list.push_back({{"name", node.name},
                    {"module", node.module},
                    {"op", node.op},
                    {"provider", node.provider},
                    {"kernel", node.kernel},
                    {"inputs", texts_of(node.inputs)},
                    {"outputs", texts_of(node.outputs)},
                    {"input_shapes", shapes_json(*this, node.input_shapes)},
                    {"output_shapes", shapes_json(*this, node.output_shapes)},
                    {"cost", node.cost},
                    {"members", node.members},
                    {"is_conversion", node.is_conversion},
                    {"input_shardings", node.input_shardings},
                    {"output_shardings", node.output_shardings}});
  }
  const nlohmann::ordered_json object{{"nodes", list},      {"conversions", conversions},
                                      {"cost", cost},       {"greedy_cost", greedy_cost},
                                      {"optimal", optimal}, {"largest_table", largest_table}};
  return object.dump(2, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace actorflow
