#include "engine/train/batch_axis.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/passes/passes.hpp"

namespace actorflow {
namespace {

void set_batch(Graph& graph, Dim batch) {
  for (ValueId id : graph.inputs()) {
    if (auto& dims = graph.value(id).facts.dims) dims->front() = batch;
  }
}

int64_t declared_batch(const Graph& graph) {
  check(!graph.inputs().empty(), "the model has no inputs, so it has nothing to learn from");
  int64_t batch = 0;
  for (ValueId id : graph.inputs()) {
    const Value& input = graph.value(id);
    if (!input.facts.dims) continue;
    check(!input.facts.dims->empty(), "input '{}' is a scalar, but each input needs the samples on axis 0",
          input.name);
    const Dim first = input.facts.dims->front();
    if (!first.is_fixed()) continue;
    check(first.size() > 0 && (batch == 0 || batch == first.size()),
          "each input needs the samples on axis 0, but '{}' is {} and the batch is {}", input.name,
          input.facts, batch);
    batch = first.size();
  }
  return batch;
}

// The number of elements in each output, or nothing if the model does not take the batch.
std::optional<Reals> output_counts(Graph graph, int64_t batch) {
  set_batch(graph, batch);
  try {
    infer_shapes(graph);
  } catch (const Error&) {
    return std::nullopt;
  }
  Reals counts;
  for (ValueId id : graph.outputs()) counts.push_back(graph.value(id).facts.nominal_count());
  return counts;
}

// A size that is built in makes another batch fail, or keeps an output from growing with it.
bool takes_any_batch(const Graph& graph, int64_t fixed) {
  const auto usual = output_counts(graph, fixed);
  return !usual || std::ranges::all_of(std::array{fixed + 1, 2 * fixed + 3}, [&](int64_t batch) {
    const auto counts = output_counts(graph, batch);
    return counts && std::ranges::equal(*usual, *counts, [&](double before, double after) {
             return (before == 1 && after == 1) || before * batch == after * fixed;
           });
  });
}

int64_t micro_batch_of(int64_t batch, const ParallelLayout& layout) {
  const int64_t share = divide_up(batch, layout.data());
  return layout.micro_batch > 0 ? std::min(share, layout.micro_batch)
                                : divide_up(share, layout.micro_batches(batch));
}

}  // namespace

void check_shapes_name_inputs(const Graph& graph, const std::map<std::string, Shape>& shapes) {
  for (const auto& [name, shape] : shapes) {
    check(std::ranges::count(graph.inputs(), graph.find_value(name)) != 0 && !shape.empty(),
          "a shape is given for '{}', which is not an input with a batch axis", name);
  }
}

int64_t open_batch_axis(Graph& graph) {
  const int64_t fixed = declared_batch(graph);
  if (fixed > 0 && !takes_any_batch(graph, fixed)) return fixed;
  set_batch(graph, open_size(0));
  return 0;
}

void check_fixed_batch(int64_t fixed, int64_t batch, const ParallelLayout& layout) {
  const int64_t round = fixed * layout.data();
  check(fixed == 0 || (batch % round == 0 && micro_batch_of(batch, layout) == fixed),
        "the model has a fixed batch of {0} built in, so it cannot take a batch of {1} on {2} data-parallel "
        "ranks. Export it with a symbolic batch, as actorflow.from_torch(module, example, path) does. It "
        "trains as it is with --micro-batch {0}, a --batch that is a multiple of {3}, and --drop-last",
        fixed, batch, layout.data(), round);
}

void share_batch_axis(Graph& graph, const NominalSizes& sizes, const ParallelLayout& layout) {
  for (ValueId id : graph.inputs()) {
    Value& input = graph.value(id);
    const auto given = sizes.shapes.find(input.name);
    if (given == sizes.shapes.end()) continue;
    Dims& dims =
        input.facts.dims ? *input.facts.dims : input.facts.dims.emplace(given->second.size(), Dim::unknown());
    for (size_t axis = 1; axis < std::min(dims.size(), given->second.size()); ++axis) {
      if (!dims[axis].is_fixed()) dims[axis] = Dim::unknown(given->second[axis]);
    }
  }
  const int64_t fixed = open_batch_axis(graph);
  if (sizes.batch > 0) check_fixed_batch(fixed, sizes.batch, layout);
  const int64_t nominal =
      sizes.batch > 0 ? micro_batch_of(sizes.batch, layout) : std::max<int64_t>(layout.micro_batch, 1);
  set_batch(graph, fixed > 0 ? fixed : Dim::unknown(nominal));
}

}  // namespace actorflow
