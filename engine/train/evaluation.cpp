#include "engine/train/evaluation.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/composer.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/batch_axis.hpp"
#include "engine/train/batch_totals.hpp"
#include "engine/train/loss.hpp"
#include "engine/train/partial_run.hpp"

namespace actorflow {
namespace {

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

// Adds up what a graph gives for each batch. The scores are the loss's sum, its count, and for cross-entropy
// how many of those are right.
class Tally {
 public:
  Tally(Graph graph, const TrainOptions& training, Precision precision,
        const std::function<Scorer(Graph)>& load) {
    infer_shapes(graph);
    attach_loss(graph, training);
    if (training.loss == Loss::cross_entropy) {
      Composer composer(graph, "Accuracy");
      graph.add_output("correct", count_correct(composer, training.ignore_label).id);
    }
    if (training.loss == Loss::model) {
      if (auto from_totals = with_outputs_from_totals(graph, precision != Precision::keep))
        graph = giving_summands(formula_.emplace(std::move(*from_totals)).graph());
    }
    sums_.resize(graph.outputs().size());
    score_ = load(std::move(graph));
  }

  void add(const Batch& batch, double weight) {
    for (size_t port = 0; const Tensor& output : score_(batch)) sums_[port++].add(output, weight);
    last_ = batch;
  }

  Reals scores() {
    Reals scores;
    if (!formula_) {
      for (const TensorSum& sum : sums_) scores.push_back(to_reals(sum.total(DType::float64))[0]);
      return scores;
    }
    const Graph& graph = formula_->graph();
    std::vector<Tensor> inputs;
    for (ValueId id : graph.inputs()) inputs.push_back(last_.at(graph.value(id).name));
    PartialRun run(*formula_, inputs);
    for (size_t port = 0; NodeId id : batch_total_nodes(graph)) {
      const ValueId total = graph.node(id).outputs[0];
      run.give(total, sums_[port++].total(graph.value(total).facts.dtype));
    }
    for (ValueId id : graph.outputs()) scores.push_back(to_reals(run.value(id))[0]);
    return scores;
  }

 private:
  static Graph giving_summands(Graph graph) {
    const auto totals = batch_total_nodes(graph);
    clear_outputs(graph);
    for (NodeId id : totals) graph.add_output(graph.node(id).name, graph.node(id).inputs[0]);
    remove_dead_nodes(graph);
    return graph;
  }

  /// For a loss that is a function of several sums. The batches then give those, and it is computed last.
  std::optional<SizedGraph> formula_;
  Scorer score_;
  std::vector<TensorSum> sums_;
  Batch last_;
};

}  // namespace

std::string format_as(const Evaluation& evaluation) {
  return fmt::format(
      "loss {:.5g}{}", evaluation.loss,
      evaluation.accuracy ? fmt::format(", accuracy {:.1f}%", 100 * *evaluation.accuracy) : "");
}

Evaluation evaluate(Graph graph, const TrainOptions& training, Precision precision,
                    const BatchStream& batches, int64_t fixed_batch,
                    const std::map<std::string, Shape>& shapes, const std::function<Scorer(Graph)>& load) {
  std::optional<Tally> tally;
  const auto add = [&](const Batch& batch, double weight) {
    if (!tally) {
      share_batch_axis(graph, {sample_count(batch), shapes}, {});
      tally.emplace(std::move(graph), training, precision, load);
    }
    tally->add(batch, weight);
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
  const Reals totals = tally.value().scores();
  check(totals[1] != 0, "every label of the data to evaluate is ignored");
  return {totals[0] / totals[1], totals.size() > 2 ? std::optional(totals[2] / totals[1]) : std::nullopt,
          samples};
}

}  // namespace actorflow
