#pragma once

#include "engine/options/train_options.hpp"
#include "engine/train/step.hpp"

namespace actorflow {

/// An array in the dtype of the input that it feeds. A float may round, but an index, a class or a flag must
/// stay what it is.
Tensor in_dtype(const std::string& name, const Tensor& array, DType dtype);

/// The arrays that a model and its loss take.
class BatchFormat {
 public:
  BatchFormat(Graph model, const TrainOptions& options);

  /// The model's inputs in order, and then `labels` where the loss adds that.
  const Texts& names() const { return names_; }

  /// Those arrays of a batch, in the model's dtypes, with labels of shape [N] and [N, 1] taken for each
  /// other. Fails on one that is missing, has another shape, or holds a number that its dtype would change.
  Batch conform(const Batch& batch) const;

 private:
  Texts names_;
  std::vector<Facts> facts_;
};

}  // namespace actorflow
