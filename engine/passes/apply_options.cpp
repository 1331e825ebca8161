#include <algorithm>

#include "engine/check.hpp"
#include "engine/graph/size_names.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/pins.hpp"

namespace actorflow {
namespace {

void fix_shape(Graph& graph, const std::string& name, const Shape& shape) {
  const auto input =
      std::ranges::find(graph.inputs(), name, [&](ValueId id) { return graph.value(id).name; });
  Facts& facts = graph.value(*input).facts;
  stored_bytes({facts.dtype, {}}, shape);
  check(!facts.dims || may_equal(*facts.dims, to_dims(shape)),
        "input '{}' is {}, so it cannot have the shape {}", name, facts, shape);
  facts.dims = to_dims(shape);
}

}  // namespace

bool apply_options(Graph& graph, const PlanOptions& options) {
  auto shapes = options.shapes;
  fix_named_sizes(graph, shapes);
  for (const auto& [name, shape] : shapes) fix_shape(graph, name, shape);
  pin_nodes(graph, options.fix_precision);
  for (NodeId id : graph.order()) pinned_dtype(graph.node(id));
  return !options.shapes.empty() || !options.fix_precision.empty();
}

}  // namespace actorflow
