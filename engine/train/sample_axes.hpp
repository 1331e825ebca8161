// Follows the samples of a batch through a graph, to tell the nodes that keep them apart from those that mix
// them.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Where the samples lie in a tensor. Each entry along `axis` follows from one sample alone.
struct SampleAxis {
  /// What the elements say about the samples' places in the batch, which a split changes.
  enum Index : uint8_t {
    /// Nothing.
    none,
    /// They hold each sample's own row, as `arange(batch)` does.
    rows,
    /// They hold its row times a stride, perhaps plus a place inside the sample.
    offsets,
  };

  size_t axis = 0;
  /// How many times the axis runs through the batch, as it does 2 times in `cat([x, y])`. 0 where any order
  /// would do, or the order depends on the data.
  int64_t runs = 0;
  Index index = none;
};

/// What a node does with the samples of a batch.
enum class SampleEffect : uint8_t {
  /// None of its tensors has an axis of samples.
  untouched,
  keeps_apart,
  /// Its result is a sum over the samples, or for ReduceMean their mean.
  sums,
  /// What it gives for one sample depends on the others.
  mixes,
};

/// Takes a graph's nodes in order. Axis 0 of every input is the batch, which must be open.
class SampleAxes {
 public:
  /// The graph may gain nodes later, but only those that it has now can be followed.
  explicit SampleAxes(const Graph& graph);

  /// Says what a node does, and notes where the samples lie in its outputs.
  SampleEffect follow(const Node& node);

  /// Null for a tensor with no axis of samples.
  const SampleAxis* find(ValueId id) const;
  /// For a value that is computed from sizes: whether it may change with the batch's.
  bool changes_with_batch(ValueId id) const;
  /// Whether such a value is a fixed multiple of the batch's size.
  bool is_multiple_of_batch(ValueId id) const;

 private:
  std::vector<size_t> batch_axes_of(const Node& node, ValueId output) const;
  bool holds_whole_samples(ValueId id, size_t axis) const;
  std::optional<int64_t> runs_after(const Node& node, ValueId output, size_t axis) const;
  std::optional<SampleAxis::Index> index_after(const Node& node) const;
  bool works_across_samples(const Node& node) const;
  bool reduces_samples(const Node& node) const;

  const Graph& graph_;
  /// By value, at two sizes of the batch. A size that differs between them holds the samples.
  std::vector<Facts> small_, large_;
  std::unordered_map<ValueId, SampleAxis> axes_;
  /// The symbols of the sizes that depend on the data and count rows of samples, as NonZero's does.
  std::set<uint64_t> row_counts_;
};

/// Whether a node computes with the elements of an input, as opposed to taking sizes or indices from it.
bool reads_as_data(const Graph& graph, const Node& node, size_t port);

}  // namespace actorflow
