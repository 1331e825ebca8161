#include "engine/onnx/modules.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <ranges>

#include "engine/graph/module_path.hpp"

namespace actorflow {
namespace {

constexpr std::string_view dynamo_scopes_key = "pkg.torch.onnx.name_scopes";

// A Python list of the paths of the enclosing modules, outermost first, and then the operation's own name.
std::optional<std::string> module_in_scopes(std::string_view list) {
  // PyTorch's placeholder, on the nodes that its own passes add.
  if (list.find("_empty_nn_module_stack_from_metadata_hook") != std::string_view::npos) return std::nullopt;
  static const RE2 next_scope(R"('([^']*)')", RE2::Latin1);
  std::string module, last;
  for (std::string scope; RE2::FindAndConsume(&list, next_scope, &scope);)
    module = std::exchange(last, scope);
  return module;
}

// ONNX Runtime's tools put the operator into some names: `/mlp/fc/MatMul/output_0`, `mlp.fc.MatMul.weight`.
std::string without_operator(std::string path) {
  static const RE2 op(R"(\.(MatMul|Gemm|Add|Mul|Gather)$)", RE2::Latin1);
  RE2::Replace(&path, op, "");
  return path;
}

// A weight is named after its module, as in `layers.2.fc.weight`, and may be transposed or dequantised first.
std::string module_of_weight(const Graph& graph, ValueId id) {
  static const RE2 dotted(R"(([A-Za-z_0-9][\w.]*)\.[A-Za-z_]\w*)", RE2::Latin1);
  constexpr int max_steps = 3;
  for (int step = 0; step < max_steps && id != absent; ++step) {
    const Node* producer = graph.producer(id);
    if (std::string module; producer == nullptr)
      return RE2::FullMatch(graph.value(id).name, dotted, &module) ? without_operator(module) : "";
    const bool keeps_weight = producer->op == "Transpose" || producer->op == "DequantizeLinear" ||
                              producer->op == "Cast" || producer->op == "Identity";
    id = keeps_weight && !producer->inputs.empty() ? producer->inputs[0] : absent;
  }
  return "";
}

std::string module_in_ports(const Graph& graph, const Node& node) {
  for (ValueId output : node.outputs) {
    if (output != absent && graph.value(output).name.starts_with('/'))
      return without_operator(module_in_name(graph.value(output).name));
  }
  for (ValueId input : node.inputs) {
    if (std::string module = module_of_weight(graph, input); !module.empty()) return module;
  }
  return "";
}

// What lies between two members of a list, as a residual sum does, ends the first of them.
std::string_view module_between(std::string_view before, std::string_view after) {
  const std::string_view common = common_module(before, after);
  const size_t first = common.empty() ? 0 : common.size() + 1;
  if (first >= before.size()) return common;
  for (size_t start = first, end = 0; end != std::string_view::npos; start = end + 1) {
    end = before.find('.', start);
    if (is_module_index(before.substr(start, end - start)))
      return end == std::string_view::npos ? common : before.substr(0, end);
  }
  return common;
}

}  // namespace

std::optional<std::string> declared_module(const onnx::NodeProto& node) {
  for (const auto& entry : node.metadata_props()) {
    if (entry.key() == module_key) return entry.value();
    if (entry.key() == dynamo_scopes_key) return module_in_scopes(entry.value());
  }
  if (node.name().find('/') == std::string::npos) return std::nullopt;
  return module_in_name(node.name());
}

// A file lists its nodes in the order in which they run, and one that does not only gets vaguer paths.
void infer_modules(Graph& graph, std::span<const NodeId> undeclared) {
  std::vector<bool> is_open(graph.node_limit());
  for (NodeId id : undeclared) {
    if (graph.module(id).empty()) graph.module(id) = module_in_ports(graph, graph.node(id));
    is_open[id] = graph.node(id).module.empty();
  }

  // For each open node, the nearest nodes on either side that have a module.
  std::vector<NodeId> before(graph.node_limit(), absent), after(graph.node_limit(), absent);
  const auto placed = [&](NodeId id, const std::vector<NodeId>& nearest) {
    return id == absent ? absent : is_open[id] ? nearest[id] : graph.node(id).module.empty() ? absent : id;
  };
  for (NodeId id : undeclared) {
    for (NodeId earlier : graph.predecessors(id)) before[id] = std::max(before[id], placed(earlier, before));
  }
  for (NodeId id : undeclared | std::views::reverse) {
    for (ValueId output : graph.node(id).outputs) {
      if (output == absent) continue;
      for (Use use : graph.value(output).uses) {
        const NodeId later = placed(use.node, after);
        if (later != absent && (after[id] == absent || later < after[id])) after[id] = later;
      }
    }
  }
  for (NodeId id : undeclared) {
    if (!is_open[id] || after[id] == absent) continue;
    const std::string& next = graph.node(after[id]).module;
    if (before[id] != absent) {
      graph.module(id) = module_between(graph.node(before[id]).module, next);
    } else if (graph.predecessors(id).empty()) {
      graph.module(id) = next;  // It prepares a constant for its reader.
    }
  }
}

}  // namespace actorflow
