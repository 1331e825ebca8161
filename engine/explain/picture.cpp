#include <iomanip>
#include <sstream>

#include "engine/check.hpp"
#include "engine/explain/explanation.hpp"
#include "engine/graph/listing.hpp"
#include "engine/plan/plan.hpp"

namespace actorflow {
namespace {

constexpr std::string_view palette[] = {"#eeeeee", "#a6cee3", "#b2df8a", "#fdbf6f",
                                        "#cab2d6", "#ffff99", "#8dd3c7", "#fccde5"};

std::string quoted(const std::string& text) {
  std::ostringstream stream;
  stream << std::quoted(text);
  return stream.str();
}

constexpr std::string_view conversion_style = ", style=\"filled,bold\", color=red";
constexpr std::string_view relabelling_style = ", style=\"filled,dashed\", color=red";

// Such as `Conv + Add + Relu`.
std::string operators_of(const Node& node) {
  constexpr size_t most_shown = 5;
  Texts ops;
  for (const std::string& name : member_names(node))
    ops.push_back(node.body->node(node.body->find_node(name)).op);
  if (ops.empty()) return node.op;
  return ops.size() > most_shown ? fmt::format("{} of {} nodes", node.op, ops.size())
                                 : fmt::format("{}", fmt::join(ops, " + "));
}

std::string label_of(const Plan& plan, NodeId id) {
  const Node& node = plan.graph.node(id);
  const Candidate& kernel = plan.kernel(id);
  if (!plan.graph.node(id).is_conversion)
    return fmt::format("{}\n{}\n{}, {:.1f} us", node.name, operators_of(node), kernel.kernel,
                       static_cast<double>(kernel.cost) / 1000);
  const Form &from = kernel.inputs[0], &to = kernel.outputs[0];
  return from.dtype != to.dtype ? fmt::format("{}\n{} to {}", node.op, from.dtype, to.dtype)
                                : fmt::format("{}\n{} to {}", node.op, from.layout, to.layout);
}

std::string_view style_of(const Plan& plan, NodeId id) {
  if (!plan.graph.node(id).is_conversion) return "";
  return plan.kernel(id).storage == Storage::view ? relabelling_style : conversion_style;
}

std::string legend(const std::map<std::string, std::string_view>& colours) {
  std::string text =
      "  subgraph cluster_legend {\n    label=\"The colour is the output's layout\"; fontname=Helvetica; "
      "fontsize=10; color=gray;\n";
  Texts entries;
  const auto add = [&](std::string_view name, std::string_view colour, std::string_view style) {
    text += fmt::format("    {} [fillcolor=\"{}\", height=0.3{}];\n",
                        entries.emplace_back(quoted(std::string(name))), colour, style);
  };
  for (const auto& [layout, colour] : colours) add(layout, colour, "");
  add("a conversion", "white", conversion_style);
  add("a conversion that copies nothing", "white", relabelling_style);
  return text + fmt::format("    {} [style=invis];\n  }}\n", fmt::join(entries, " -> "));
}

}  // namespace

std::string plan_picture(const Plan& plan) {
  const Graph& graph = plan.graph;
  std::map<std::string, std::string_view> colours{{format_as(Layout()), palette[0]}};
  std::string text =
      "digraph plan {\n  node [shape=box, style=\"filled,rounded\", fontname=Helvetica, fontsize=10];\n  "
      "edge [fontname=Helvetica, fontsize=8];\n";
  for (NodeId id : plan.order) {
    const Node& node = graph.node(id);
    const Candidate& kernel = plan.kernel(id);
    const Form form = kernel.outputs.empty() ? Form() : kernel.outputs[0];
    const auto colour =
        colours.emplace(format_as(form.layout), palette[colours.size() % std::size(palette)]).first->second;
    text += fmt::format("  n{} [label={}, fillcolor=\"{}\"{}];\n", id, quoted(label_of(plan, id)), colour,
                        style_of(plan, id));
    for (ValueId input : node.inputs) {
      if (graph.producer(input) == nullptr) continue;
      const Value& value = graph.value(input);
      const std::string stored = format_as(Facts{value.form.dtype, value.facts.dims});
      text += fmt::format("  n{} -> n{} [label={}];\n", value.producer, id, quoted(" " + stored));
    }
    for (NodeId earlier : node.after)
      text += fmt::format("  n{} -> n{} [style=dashed, color=gray];\n", earlier, id);
  }
  return text + legend(colours) + "}\n";
}

}  // namespace actorflow
