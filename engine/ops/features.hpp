// What the models of ai.onnx.ml share: rows of features go in, and scores and labels come out.
#pragma once

#include "engine/ops/call.hpp"
#include "engine/ops/site.hpp"
#include "engine/ops/tables.hpp"

namespace actorflow {

inline constexpr DTypeSet feature_dtypes{DType::float32, DType::float64, DType::int32, DType::int64};

/// An input is a matrix, or else a list, which is one row.
Dim row_count(const Operands& node, size_t port = 0);

/// In the order of TreeEnsemble's numbers.
enum class PostTransform : uint8_t { none, softmax, logistic, softmax_zero, probit };
PostTransform post_transform(const Attributes& attributes);

/// Transforms rows of `width` scores in place. `T` is float or double.
template <class T>
void transform_scores(std::span<T> scores, int64_t width, PostTransform transform);

int64_t class_count(const Attributes& attributes);
/// Output 0 is a label for each row, and output 1 their scores.
void classifier_types(Site& site);
void set_classifier_dims(Site& site, Dim scores);

/// A classifier's labels, which are strings or int64.
class Labels {
 public:
  explicit Labels(const Attributes& attributes);

  /// Gives a row of output 0 the label of a class.
  void write(const Call& call, int64_t row, int64_t chosen) const;

 private:
  Tensor labels_;
};

}  // namespace actorflow
