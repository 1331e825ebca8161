#include "engine/train/exporter_traps.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "engine/check.hpp"
#include "engine/train/weight_roles.hpp"

namespace actorflow {
namespace {

// The module's tensors, as the exporter that is built on `torch.export` records them.
struct TrapSignature {
  explicit TrapSignature(const Graph& graph) {
    const auto entry = graph.metadata.find("pkg.torch.export.ExportedProgram.graph_signature");
    if (entry == graph.metadata.end()) return;
    static const RE2 line(R"(: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^']*)')");
    std::string_view text = entry->second;
    for (std::string kind, name; RE2::FindAndConsume(&text, line, &kind, &name);) {
      (kind == "PARAMETER" ? parameters : others).insert(name);
      lacks_parameters |= kind == "PARAMETER" && graph.find_value(name) == absent;
    }
  }

  bool exists() const { return !parameters.empty(); }
  bool is_invented(const std::string& name) const {
    return exists() && !parameters.contains(name) && !others.contains(name);
  }

  std::set<std::string> parameters, others;
  bool lacks_parameters = false;
};

// A layer that is applied twice shares its bias too.
bool is_bias_of_one_layer(const Graph& graph, const std::vector<Use>& uses) {
  const ValueId weight = weight_beside(graph, uses[0]);
  return weight != absent &&
         std::ranges::all_of(uses, [&](Use use) { return weight_beside(graph, use) == weight; });
}

bool seems_merged(const Graph& graph, ValueId id, const TrapSignature& signature) {
  const Value& value = graph.value(id);
  for (Use use : value.uses) {
    const Node& node = graph.node(use.node);
    // How the TorchScript exporter stands in for a duplicate.
    if (node.op == "Identity" && node.name.starts_with("Identity_")) return true;
    if (node.op == "BatchNormalization" && use.port >= 3) return true;
  }
  const auto uses = weight_uses(graph, id);
  if (uses.size() < 2 || is_bias_of_one_layer(graph, uses)) return false;
  const Tensor& tensor = value.facts.value;
  if (signature.exists()) return signature.lacks_parameters && (tensor.rank() == 1 || is_uniform(tensor));
  return value.uses.size() > 1 && tensor.count() > 1 && is_uniform(tensor);
}

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  if (a.dtype() != DType::float32 || b.dtype() != a.dtype() || a.rank() != 2 ||
      b.shape() != Shape{a.shape()[1], a.shape()[0]})
    return false;
  const int64_t rows = a.shape()[0], columns = a.shape()[1];
  for (int64_t at = 0; at < a.count(); ++at) {
    if (a.data<float>()[at] != b.data<float>()[at % columns * rows + at / columns]) return false;
  }
  return !is_uniform(a);
}

bool is_untied_copy(const Graph& graph, ValueId id, const std::vector<ValueId>& weights,
                    const TrapSignature& signature) {
  const Value& value = graph.value(id);
  return (signature.is_invented(value.name) || value.name.starts_with("onnx::")) &&
         std::ranges::any_of(weights, [&](ValueId other) {
           return other != id && is_transpose_of(value.facts.value, graph.value(other).facts.value);
         });
}

}  // namespace

std::string abridged(const Texts& names) {
  constexpr size_t most = 6;
  if (names.empty()) return "none";
  const auto shown = std::span(names).first(std::min(most, names.size()));
  return fmt::format("'{}'{}", fmt::join(shown, "', '"),
                     names.size() > most ? fmt::format(" and {} more", names.size() - most) : "");
}

std::vector<ValueId> guess_parameters(const Graph& graph) {
  const TrapSignature signature(graph);
  auto weights = weights_by_role(graph);
  if (!signature.exists()) return weights;
  // An invented name can only be that of a parameter which is missing under its own.
  std::erase_if(weights, [&](ValueId id) {
    const Value& value = graph.value(id);
    return !signature.is_invented(value.name) || !signature.lacks_parameters || is_uniform(value.facts.value);
  });
  for (const std::string& name : signature.parameters) {
    if (const ValueId id = graph.find_value(name); is_float_initializer(graph, id)) weights.push_back(id);
  }
  std::ranges::sort(weights);
  return weights;
}

void check_export_is_faithful(const Graph& graph, const std::set<std::string>& trained) {
  const TrapSignature signature(graph);
  const auto weights = guess_parameters(graph);
  std::map<std::string_view, Texts> signs;
  constexpr std::string_view folded = "batch normalisation was folded into the layer before it";
  for (const std::string& name : signature.others) {
    if (name.ends_with("running_mean") && graph.find_value(name) == absent &&
        graph.find_value(name.substr(0, name.rfind("running_mean")) + "weight") == absent)
      signs[folded].push_back(name);
  }
  for (ValueId id : weights) {
    const std::string& name = graph.value(id).name;
    if (!trained.contains(name)) continue;
    if (name.starts_with("onnx::Conv_")) {
      signs[folded].push_back(name);
    } else if (seems_merged(graph, id, signature)) {
      signs["parameters with equal values were merged into one"].push_back(name);
    } else if (is_untied_copy(graph, id, weights, signature)) {
      signs["a tied weight was stored twice, once transposed"].push_back(name);
    } else if (signature.is_invented(name) && weight_role(graph, id) == WeightRole::elementwise) {
      signs["what may be a parameter or a constant was folded under a new name"].push_back(name);
    }
  }
  std::string lines;
  for (const auto& [sign, names] : signs) lines += fmt::format("  {} ({})\n", sign, abridged(names));
  check(signs.empty(),
        "the file would not train as its model does. It seems that\n{}"
        "Export it with actorflow.from_torch(module, example, path), or with torch.onnx.export(..., "
        "optimize=False). --as-is (as_is=True in Python) trains the file as it is.",
        lines);
}

}  // namespace actorflow
