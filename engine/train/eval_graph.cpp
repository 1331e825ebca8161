#include "engine/train/eval_graph.hpp"

#include <absl/strings/escaping.h>

#include <algorithm>

#include "engine/check.hpp"
#include "engine/onnx/onnx.hpp"

namespace actorflow {
namespace {

void share_weights(Graph& graph, const Graph& model) {
  check(!graph.inputs().empty(), "it has no inputs");
  Node inputs = graph.node(graph.input_node());
  std::erase_if(inputs.outputs, [&](ValueId id) {
    Value& value = graph.value(id);
    const ValueId source = model.find_value(value.name);
    if (std::ranges::count(model.inputs(), source) != 0) return false;
    check(source != absent && model.value(source).is_constant(),
          "it takes '{}', which is neither an input nor an initializer of the model", value.name);
    value.facts = model.value(source).facts;
    value.form = value.facts.value.form();
    value.is_initializer = true;
    return true;
  });
  graph.replace_node(graph.input_node(), std::move(inputs));
}

}  // namespace

Graph eval_graph_of(const Graph& model) {
  return in_context([] { return fmt::format("the model's metadata '{}'", eval_graph_key); },
                    [&] {
                      std::string bytes;
                      check(absl::Base64Unescape(model.metadata.at(eval_graph_key), &bytes),
                            "it is not in base64");
                      Graph graph = import_onnx_bytes(bytes);
                      share_weights(graph, model);
                      graph.metadata = model.metadata;
                      graph.metadata.erase(eval_graph_key);
                      return graph;
                    });
}

}  // namespace actorflow
