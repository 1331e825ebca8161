// Decision trees laid out so that going through them takes no branch that depends on a feature.
#pragma once

#include "engine/kernels/vector/tree_scan.hpp"
#include "engine/ops/tree_ensemble.hpp"

namespace actorflow {

/// Every test becomes one on a range of keys. Each tree can be walked, by several rows or beside several
/// trees at once, so that their loads overlap. A small one can also be scanned.
template <class T>
struct PackedForest {
  using Key = TreeKey<T>;

  /// Its children are at `next` and, for a key outside the range, just after. A leaf's range is all keys, so
  /// it leads to itself, and its `shift` is the leaf's number in its tree.
  struct Node {
    uint32_t column, next;
    KeyRange<Key> range;
  };

  struct Tree {
    uint32_t root;
    /// Empty where walking is quicker. A leaf's place in a scan is its number.
    std::vector<ScanStep<Key>> steps;
    Key start;
    /// Each leaf has `width` weights, for the targets from its first on.
    int64_t width;
    std::vector<T> weights;
    std::vector<int32_t> first_targets;
    /// Whether all its leaves vote for one and the same target.
    bool has_one_target;
  };

  PackedForest(const Forest& forest, int64_t targets);

  /// The feature in each column of keys. Those that no tree reads have none.
  std::vector<int64_t> features;
  std::vector<Node> nodes;
  std::vector<Tree> trees;
};

}  // namespace actorflow
