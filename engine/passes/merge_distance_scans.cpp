// scikit-learn's exporter writes the distances to a model's points as a Scan, with a trip for each point.
#include <algorithm>

#include "engine/ops/inference.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/ops/site.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

ValueId before_identities(const Graph& graph, ValueId value) {
  for (NodeId id = absent; (id = producer_if(graph, value, "Identity")) != absent;)
    value = graph.node(id).inputs[0];
  return value;
}

// Whether it hands a matrix on unchanged, and gives the squared distance from each of its rows to a point.
bool measures_distances(const Graph& body) {
  if (body.inputs().size() != 2 || body.outputs().size() != 2) return false;
  const ValueId rows = body.inputs()[0], point = body.inputs()[1];
  const NodeId sum = producer_if(body, before_identities(body, body.outputs()[1]), "ReduceSumSquare");
  if (sum == absent || before_identities(body, body.outputs()[0]) != rows) return false;
  const NodeId difference = producer_if(body, body.node(sum).inputs[0], "Sub");
  const ValueId axes = input_at(body.node(sum), 1);
  return difference != absent &&
         std::ranges::is_permutation(body.node(difference).inputs, std::array{rows, point}) &&
         (axes == absent || body.value(axes).facts.is_constant()) &&
         !body.node(sum).attributes.flag("keepdims", true) &&
         reduced_axes(Site(body.node(sum), input_facts(body, body.node(sum)))) == std::vector{false, true};
}

}  // namespace

bool merge_distance_scans(Graph& graph) {
  return sweep(graph, [&](NodeId id) {
    if (graph.node(id).op != "Scan") return false;
    const Node scan = graph.node(id);
    const auto is_plain = [](const Attributes::Entry& entry) { return !entry.first.starts_with("scan_"); };
    if (scan.inputs.size() != 2 || scan.outputs.size() != 2 ||
        scan.attributes.integer("num_scan_inputs") != 1 || !std::ranges::all_of(scan.attributes, is_plain))
      return false;
    const Facts &rows = graph.value(scan.inputs[0]).facts, &points = graph.value(scan.inputs[1]).facts;
    // Sub would also broadcast a single column.
    if (!dtypes::floats.contains(rows.dtype) || !rows.has_rank(2) || !points.is_constant() ||
        !points.has_rank(2) || (*rows.dims)[1] != (*points.dims)[1] ||
        !measures_distances(scan.attributes.graph("body")))
      return false;
    const ValueId distances = add_inferred(graph, scan.name + "/CDist", "com.microsoft::CDist", scan.inputs);
    if (scan.outputs[0] != absent) graph.replace_uses(scan.outputs[0], scan.inputs[0]);
    if (scan.outputs[1] != absent) {
      graph.replace_uses(scan.outputs[1], add_inferred(graph, scan.name + "/Transpose", "Transpose",
                                                       {distances}, {{"perm", Integers{1, 0}}}));
    }
    graph.remove_node(id);
    return true;
  });
}

}  // namespace actorflow
