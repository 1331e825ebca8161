#include "engine/ops/inference.hpp"

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/propagation.hpp"

namespace actorflow {
namespace {

// Far past any tensor that can be made, and it leaves room for the products that planning takes of sizes.
constexpr double max_planned_elements = 0x1p56;

void check_arity(std::span<const ValueId> ports, Arity arity, std::string_view noun) {
  size_t count = ports.size();
  while (count > 0 && ports[count - 1] == absent) --count;
  check(count >= arity.least, "it needs at least {} {}, and has {}", arity.least, noun, count);
  check(count <= arity.most, "it takes at most {} {}, and has {}", arity.most, noun, count);
}

void apply_rules(Site& site) {
  const Operator& op = operator_of(site.node());
  check_arity(site.node().inputs, op.inputs, "inputs");
  check_arity(site.node().outputs, op.outputs, "outputs");
  // A rule may return before it has looked at it. A Loop's is optional.
  check(site.has_input(0) || op.inputs.least == 0 || op.control, "input 0 is missing");
  for (const Facts* input : site.inputs()) {
    if (input != nullptr && is_container(input->dtype))
      check(op.dtypes.contains(input->dtype), "it takes tensors, and no {}", input->dtype);
  }
  if (site.has_input(0)) {
    for (Facts& output : site.outputs) output.dtype = site.dtype(0);
  }
  try {
    if (op.types) op.types(site);
    op.shapes(site);
  } catch (const Site::NotYetKnown&) {
    return;  // What the rule left unset is worked out when the node fires.
  }
  for (const Facts& output : site.outputs)
    check(output.nominal_count() <= max_planned_elements, "its result {} is past the limit of 1 TiB", output);
}

void infer_body(Site& site) {
  const Graph& body = *site.node().body;
  check(body.inputs().size() == site.input_count() && body.outputs().size() == site.output_count(),
        "{} has {} inputs and {} outputs, but its subgraph has {} and {}", site.node(), site.input_count(),
        site.output_count(), body.inputs().size(), body.outputs().size());
  site.interior = infer(body, site.inputs());
  for (size_t port = 0; port < site.output_count(); ++port)
    site.outputs[port] = site.interior[body.outputs()[port]];
}

}  // namespace

Site infer_shapes(const Node& node, std::vector<const Facts*> inputs) {
  Site site(node, std::move(inputs));
  if (node.body) {
    // Such a rule is a short cut. Where it gives no shape, the body has the last word.
    if (node.attributes.flag("has_shape_rule")) operator_of(node).shapes(site);
    if (site.outputs.empty() || !site.output().dims) infer_body(site);
  } else {
    in_context([&] { return site.describe(); }, [&] { apply_rules(site); });
  }
  return site;
}

Site infer(const Node& node, std::vector<const Facts*> inputs) {
  Site site = infer_shapes(node, std::move(inputs));
  if (!node.body) propagate_values(site);
  return site;
}

std::vector<Facts> infer(const Graph& graph, std::span<const Facts* const> inputs) {
  std::vector<Facts> table(graph.value_limit());
  for (size_t port = 0; port < inputs.size(); ++port) {
    if (inputs[port] != nullptr) table[graph.inputs()[port]] = *inputs[port];
  }
  for (NodeId id : graph.order()) {
    if (id == graph.input_node() || id == graph.output_node()) continue;
    const Node& node = graph.node(id);
    Site site = infer(node, input_facts(graph, node, table));
    for (size_t port = 0; port < node.outputs.size(); ++port) {
      if (site.has_output(port)) table[node.outputs[port]] = std::move(site.outputs[port]);
    }
  }
  for (ValueId output : graph.outputs()) {
    if (graph.value(output).is_constant()) table[output] = graph.value(output).facts;
  }
  return table;
}

std::vector<const Facts*> input_facts(const Graph& graph, const Node& node) {
  std::vector<const Facts*> facts;
  facts.reserve(node.inputs.size());
  for (ValueId input : node.inputs) facts.push_back(input == absent ? nullptr : &graph.value(input).facts);
  return facts;
}

std::vector<const Facts*> input_facts(const Graph& graph, const Node& node, const std::vector<Facts>& table) {
  std::vector<const Facts*> facts = input_facts(graph, node);
  for (size_t port = 0; port < facts.size(); ++port) {
    if (graph.producer(node.inputs[port]) != nullptr) facts[port] = &table[node.inputs[port]];
  }
  return facts;
}

void refresh_facts(Graph& graph, NodeId id) {
  if (id == graph.input_node()) return;
  const Node& node = graph.node(id);
  Site site = infer(node, input_facts(graph, node));
  for (size_t port = 0; port < node.outputs.size(); ++port) {
    if (!site.has_output(port)) continue;
    Value& value = graph.value(node.outputs[port]);
    value.facts = std::move(site.outputs[port]);
    value.form = {value.facts.dtype, {}};
  }
}

}  // namespace actorflow
