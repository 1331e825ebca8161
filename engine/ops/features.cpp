#include "engine/ops/features.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/exponential.hpp"

namespace actorflow {
namespace {

const TableNames class_label_names{"classlabels_strings", "classlabels_int64s", "classlabels_ints"};

// With Winitzki's approximation of the inverse error function, as in ONNX's reference.
template <class T>
T probit(T probability) {
  constexpr T a = 0.147;
  const T x = 2 * probability - 1, log = std::log((1 - x) * (1 + x)),
          half = 2 / (std::numbers::pi_v<T> * a) + log / 2;
  return std::copysign(std::sqrt(2 * (std::sqrt(half * half - log / a) - half)), x);
}

// With `keeps_zeros`, a score of zero takes no part, and stays zero.
template <class T>
void softmax_scores(std::span<T> scores, int64_t width, bool keeps_zeros) {
  constexpr T least_score = 1e-7;
  for (T* row = scores.data(); row != scores.data() + scores.size(); row += width) {
    const T most = *std::max_element(row, row + width);
    for (T& score : std::span(row, width))
      score =
          keeps_zeros && std::abs(score) <= least_score ? -std::numeric_limits<T>::infinity() : score - most;
  }
  vector_loop(std::ssize(scores), [all = scores.data()](int64_t i) { all[i] = exponential::decay(all[i]); });
  for (T* row = scores.data(); row != scores.data() + scores.size(); row += width) {
    const T sum = std::accumulate(row, row + width, T{0});
    for (T& score : std::span(row, width)) score /= sum;
  }
}

}  // namespace

Dim row_count(const Operands& node, size_t port) {
  const Dims dims = node.dims(port);
  check(dims.size() == 1 || dims.size() == 2, "input {} must have 1 or 2 axes", port);
  return dims.size() == 1 ? 1 : dims[0];
}

PostTransform post_transform(const Attributes& attributes) {
  if (const auto* number = std::get_if<int64_t>(attributes.find("post_transform"))) {
    check(*number >= 0 && *number <= static_cast<int64_t>(PostTransform::probit), "post_transform is {}",
          *number);
    return static_cast<PostTransform>(*number);
  }
  return static_cast<PostTransform>(
      attributes.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

template <class T>
void transform_scores(std::span<T> scores, int64_t width, PostTransform transform) {
  if (transform == PostTransform::logistic) {
    vector_loop(std::ssize(scores),
                [all = scores.data()](int64_t i) { all[i] = exponential::sigmoid(all[i]); });
  } else if (transform == PostTransform::probit) {
    for (T& score : scores) score = probit(score);
  } else if (transform != PostTransform::none) {
    softmax_scores(scores, width, transform == PostTransform::softmax_zero);
  }
}

template void transform_scores(std::span<float>, int64_t, PostTransform);
template void transform_scores(std::span<double>, int64_t, PostTransform);

int64_t class_count(const Attributes& attributes) {
  const int64_t count = table_size(attributes, class_label_names);
  check(count != 0, "it has no class labels");
  return count;
}

void classifier_types(Site& site) {
  const DType labels = table_dtype(site.attributes(), class_label_names);
  check(labels == DType::string || labels == DType::int64, "its class labels must be strings or integers");
  site.set_dtype(0, labels);
  site.set_dtype(1, DType::float32);
}

void set_classifier_dims(Site& site, Dim scores) {
  check(site.has_output(0), "output 0 is missing");
  site.set_dims(0, {row_count(site)});
  site.set_dims(1, {row_count(site), scores});
}

Labels::Labels(const Attributes& attributes) : labels_(table(attributes, class_label_names)) {}

void Labels::write(const Call& call, int64_t row, int64_t chosen) const {
  constexpr int64_t size = sizeof(int64_t);
  static_assert(sizeof(String) == size);
  copy_bytes(call.output(0).bytes() + row * size, labels_.bytes() + chosen * size, size);
}

}  // namespace actorflow
