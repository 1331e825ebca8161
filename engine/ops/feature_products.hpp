// Vector code for the linear models and support vector machines, whose matrices are too small for a GEMM.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace actorflow {

float dot_product(const float* a, const float* b, int64_t length);

/// `scores[row][output]` becomes the product of a row of `depth` features and a row of weights, plus its
/// bias.
void linear_scores(float* scores, const float* rows, int64_t row_count, int64_t depth,
                   const std::vector<float>& weights, const std::vector<float>& biases);

enum class FeatureNorm : uint8_t { max, l1, l2 };
/// Divides each row by its norm, unless that is zero.
void normalize_rows(float* to, const float* from, int64_t row_count, int64_t width, FeatureNorm norm);

/// A support vector machine's vectors, and the kernel function that compares a row with them.
class SupportVectors {
 public:
  enum class Function : uint8_t { linear, polynomial, radial, sigmoid, squared_distance };
  struct Parameters {
    Function function;
    float gamma, offset, degree;
  };

  /// `vectors` has `count` rows.
  SupportVectors(std::span<const float> vectors, int64_t count, Parameters parameters);

  /// The kernel function of one row of features and each vector.
  void compare(const float* row, float* similarities) const;

 private:
  int64_t count_, depth_;
  Parameters parameters_;
  // Panels of vectors, each stored feature by feature.
  std::vector<float> panels_;
};

}  // namespace actorflow
