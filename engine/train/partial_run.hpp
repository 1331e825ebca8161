// Computes a few values of a graph on the spot, and of the rest only the shapes that those need.
#pragma once

#include "engine/graph/graph.hpp"
#include "engine/ops/call.hpp"

namespace actorflow {

/// A graph, with the facts about its values at the input shapes that it has met lately.
class SizedGraph {
 public:
  explicit SizedGraph(Graph graph) : graph_(std::move(graph)) {}

  const Graph& graph() const { return graph_; }
  /// By value. Constants have no entry.
  std::shared_ptr<const std::vector<Facts>> facts_for(const std::vector<Tensor>& inputs);

 private:
  Graph graph_;
  std::map<std::vector<Shape>, std::shared_ptr<const std::vector<Facts>>> facts_;
};

/// One run of a graph on portable kernels, in which a node computes only when it is asked for.
class PartialRun {
 public:
  PartialRun(SizedGraph& graph, const std::vector<Tensor>& inputs, RunContext run_context = {});

  /// Stands in for whatever computes the value.
  void give(ValueId id, const Tensor& tensor) { known_[id] = Facts::of(tensor); }
  const Tensor& value(ValueId id) { return facts(id, true).value; }

 private:
  const Facts& facts(ValueId id, bool with_elements);
  void infer_outputs(const Node& node);
  void compute_outputs(const Node& node);

  const Graph& graph_;
  std::shared_ptr<const std::vector<Facts>> sized_;
  RunContext run_context_;
  std::unordered_map<ValueId, Facts> known_;
};

/// Adds up tensors of one shape, in float64.
class TensorSum {
 public:
  void add(const Tensor& term, double weight = 1);
  Tensor total(DType dtype) const;

 private:
  std::optional<Shape> shape_;
  Reals sums_;
};

}  // namespace actorflow
