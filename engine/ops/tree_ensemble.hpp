// Decision trees, read from the attributes of any of ONNX's three operators for them.
#pragma once

#include "engine/ops/features.hpp"

namespace actorflow {

/// The trees. Branches may share children, as LightGBM's tests for several categories do.
struct Forest {
  /// A branch's place, or else the complement of a leaf's, which is negative.
  using Link = int32_t;

  struct Branch {
    /// In the order of TreeEnsemble's numbers.
    enum Mode : uint8_t { at_most, below, at_least, above, equal, unequal, member };

    Mode mode = at_most;
    /// Whether NaN passes the test.
    bool passes_missing = false;
    int64_t feature = 0;
    double threshold = 0;
    /// For `member`, in ascending order.
    Reals members;
    Link if_true = 0, if_false = 0;

    bool passes(double x) const;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  /// Fails on a link that leads nowhere, and on a cycle.
  explicit Forest(const Attributes& attributes);

  /// The branches of a tree, each before its children.
  std::vector<Link> branches_under(Link root) const;

  std::vector<Link> roots;
  std::vector<Branch> branches;
  std::vector<std::vector<Vote>> leaves;
  /// How many columns the input needs.
  int64_t feature_count = 0;
};

/// In the order of TreeEnsemble's numbers.
enum class Aggregate : uint8_t { average, sum, min, max };
Aggregate tree_aggregate(const Attributes& attributes);

/// The classes of a classifier, or the targets of a regressor.
int64_t tree_targets(const Attributes& attributes);

/// The dtype in which a node compares and adds: float64 if its input or its thresholds are, else float32.
DType tree_dtype(const Operands& node);

/// Turns what the trees voted into a node's outputs.
class TreeScoring {
 public:
  TreeScoring(const Attributes& attributes, const Forest& forest);

  int64_t targets() const { return targets_; }
  /// Input 0 in the dtype. Fails if it lacks a feature that a tree reads.
  Tensor features(const Call& call, DType dtype) const;
  /// `votes` has a row of `targets()` for each row of the input from `first` on. It is overwritten.
  template <class T>
  void finish(const Call& call, int64_t first, std::span<T> votes) const;

 private:
  template <class T>
  int64_t choose_class(T* scores) const;

  int64_t targets_, feature_count_, divisor_;
  Reals bases_;
  PostTransform transform_;
  std::optional<Labels> labels_;
  // Of two classes, the trees may vote for one alone. They then give a probability, or else a margin.
  std::optional<int64_t> sole_class_;
  bool gives_probability_ = false;
};

}  // namespace actorflow
