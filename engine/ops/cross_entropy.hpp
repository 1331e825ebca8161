#pragma once

#include "engine/ops/call.hpp"

namespace actorflow {

/// The cases of a CrossEntropy or a CrossEntropyGradient, whose inputs start with the logits and the labels.
class Cases {
 public:
  /// Fails on a label that is neither a class nor the ignored one.
  explicit Cases(const Call& call);

  int64_t count() const { return std::ssize(labels_); }
  int64_t classes() const { return split_.size; }
  /// Where a case's first logit lies, and how far apart its logits are.
  int64_t offset(int64_t index) const { return index / stride() * classes() * stride() + index % stride(); }
  int64_t stride() const { return split_.inner; }
  int64_t label(int64_t index) const { return labels_[index]; }
  bool is_ignored(int64_t index) const { return labels_[index] == ignored_; }

  /// Writes a CrossEntropy's sum and count, once its output 2 holds the log-sum-exp of each case.
  void write_totals(const Call& call) const;

 private:
  AxisSplit split_;
  std::span<const int64_t> labels_;
  int64_t ignored_;
};

}  // namespace actorflow
