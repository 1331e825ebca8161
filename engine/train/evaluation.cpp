#include "engine/train/evaluation.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/composer.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/loss.hpp"

namespace actorflow {
namespace {

// The loss, how many count in it, and perhaps how many of those are right.
using Scores = Reals;

Symbol count_correct(Composer& composer, int64_t ignore_label) {
  const Graph& graph = composer.graph();
  const ValueId id = graph.find_value(std::string(labels_name));
  const Node loss = graph.node(graph.value(id).uses.begin()->node);
  const Symbol labels = composer.symbol(id);
  const Symbol guesses = composer.op("ArgMax", {composer.symbol(loss.inputs[0])},
                                     {{"axis", loss.attributes.integer("axis")}, {"keepdims", int64_t{0}}});
  const Symbol is_ignored =
      composer.op("Equal", {labels, composer.scalar(static_cast<double>(ignore_label), DType::int64)});
  const Symbol is_right =
      composer.op("And", {composer.op("Equal", {guesses, labels}), composer.op("Not", {is_ignored})});
  return composer.sum_all(composer.cast(is_right, DType::int64));
}

}  // namespace

Graph with_scores(Graph graph, const TrainOptions& options) {
  infer_shapes(graph);
  attach_loss(graph, options);
  if (options.loss == Loss::cross_entropy) {
    Composer composer(graph, "Accuracy");
    graph.add_output("correct", count_correct(composer, options.ignore_label).id);
  }
  return graph;
}

Evaluation evaluate(const BatchStream& batches, int64_t fixed_batch,
                    const std::function<std::vector<Tensor>(const Batch&)>& score) {
  Scores totals;
  const auto add = [&](const Batch& batch, double weight) {
    const auto outputs = score(batch);
    totals.resize(outputs.size());
    for (size_t port = 0; port < outputs.size(); ++port) totals[port] += weight * to_reals(outputs[port])[0];
  };
  // A short batch is filled up with its last sample, whose extra share is then taken off.
  const auto add_fixed = [&](const Batch& batch, int64_t first, int64_t count) {
    Integers rows(fixed_batch);
    for (int64_t row = 0; row < fixed_batch; ++row) rows[row] = std::min(first + row, count - 1);
    add(take_rows(batch, rows), 1);
    if (const int64_t extra = first + fixed_batch - count; extra > 0)
      add(take_rows(batch, Integers(fixed_batch, count - 1)), -static_cast<double>(extra) / fixed_batch);
  };
  int64_t samples = 0;
  while (const auto parts = batches()) {
    for (const Batch& part : *parts) {
      const int64_t count = sample_count(part);
      if (fixed_batch == 0) add(part, 1);
      for (int64_t first = 0; fixed_batch > 0 && first < count; first += fixed_batch)
        add_fixed(part, first, count);
      samples += count;
    }
  }
  check(samples > 0, "there is no data to evaluate");
  check(totals[1] > 0, "every label of the data to evaluate is ignored");
  return {totals[0] / totals[1], totals.size() > 2 ? std::optional(totals[2] / totals[1]) : std::nullopt,
          samples};
}

}  // namespace actorflow
