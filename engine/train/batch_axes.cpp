#include "engine/train/batch_axes.hpp"

#include <algorithm>

#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

constexpr int64_t no_axis = -1;

std::optional<Dim> batch_of(const Graph& graph) {
  if (graph.inputs().empty()) return std::nullopt;
  const auto& dims = graph.value(graph.inputs()[0]).facts.dims;
  return dims && !dims->empty() ? std::optional(dims->front()) : std::nullopt;
}

// The first axis that passes the first test, or else the second.
int64_t first_axis(size_t rank, std::initializer_list<std::function<bool(size_t)>> tests) {
  for (const auto& passes : tests) {
    for (size_t axis = 0; axis < rank; ++axis) {
      if (passes(axis)) return static_cast<int64_t>(axis);
    }
  }
  return no_axis;
}

// A size that inference lost track of has a new symbol each time, and may well hold the batch.
int64_t growing_axis(const Dims& small, const Dims& large) {
  return first_axis(small.size(), {[&](size_t axis) { return small[axis].size() != large[axis].size(); },
                                   [&](size_t axis) { return small[axis] != large[axis]; }});
}

// With a fixed batch, only the sizes are left to go by.
int64_t matching_axis(const Dims& dims, Dim batch) {
  return first_axis(dims.size(), {[&](size_t axis) { return dims[axis] == batch; },
                                  [&](size_t axis) { return dims[axis].size() % batch.size() == 0; }});
}

}  // namespace

std::vector<Facts> facts_at_batch(const Graph& graph, int64_t nominal) {
  const Dim batch = batch_of(graph).value();
  std::vector<Facts> inputs;
  for (ValueId id : graph.inputs()) {
    Facts& input = inputs.emplace_back(graph.value(id).facts);
    if (input.dims) std::ranges::replace(*input.dims, batch, Dim::with_symbol(nominal, batch.symbol()));
  }
  std::vector<const Facts*> pointers(inputs.size());
  std::ranges::transform(inputs, pointers.begin(), [](const Facts& input) { return &input; });
  return infer(graph, pointers);
}

Integers batch_axes(const Graph& graph) {
  Integers axes(graph.value_limit());
  const auto batch = batch_of(graph);
  if (!batch || *batch == 0) return axes;
  const auto larger = batch->is_fixed() ? std::vector<Facts>() : facts_at_batch(graph, batch->size() + 64);
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    const auto& dims = graph.value(id).facts.dims;
    if (dims && batch->is_fixed()) {
      axes[id] = matching_axis(*dims, *batch);
    } else if (dims && larger[id].has_rank(dims->size())) {
      axes[id] = growing_axis(*dims, *larger[id].dims);
    }
  }
  return axes;
}

bool mark_batch_axes(Graph& graph) {
  std::vector<NodeId> random = graph.order();
  std::erase_if(random, [&](NodeId id) {
    return operator_of(graph.node(id)).kind != Kind::random || graph.node(id).outputs[0] == absent;
  });
  if (random.empty()) return false;
  const Integers axes = batch_axes(graph);
  for (NodeId id : random) graph.attributes(id).set("batch_axis", axes[graph.node(id).outputs[0]]);
  return true;
}

}  // namespace actorflow
