#pragma once

#include <cstdint>

// Normalisations of one contiguous row, and their gradients. `to` may be `from`.
namespace actorflow {

/// The softmax of `from * scale + mask`, where `mask` may be null. A row that would be NaN throughout is zero
/// if `zeroes_nan`.
void softmax_row(float* to, const float* from, int64_t length, float scale = 1, const float* mask = nullptr,
                 bool zeroes_nan = false);

void log_softmax_row(float* to, const float* from, int64_t length);

/// log(sum(exp(from))).
float log_sum_exp_row(const float* from, int64_t length);
/// exp(from - shift) * scale, for a shift that is at least the largest element.
void exponentiate_row(float* to, const float* from, int64_t length, float shift, float scale);

/// Takes `gradient`, in place, from a softmax's `weights` back to its input, and scales it.
void softmax_gradient_row(float* gradient, const float* weights, int64_t length, float scale);

struct RowNorm {
  /// `shift` may be null.
  const float *scale, *shift;
  float epsilon;
  /// Layer normalisation if true, and root-mean-square normalisation if not.
  bool centres;
};
void normalize_row(float* to, const float* from, int64_t length, const RowNorm& norm);

/// The gradients of a normalisation. That of the input is written, and the other two are added to.
struct RowNormGradients {
  float *input, *scale, *shift;
};
void normalize_gradient_row(const RowNormGradients& to, const float* from, const float* gradient,
                            int64_t length, const RowNorm& norm);

/// Each element of `to` becomes the sum, in order, of its column in rows that are `stride` apart.
void sum_columns(float* to, const float* from, int64_t stride, int64_t rows, int64_t columns);

}  // namespace actorflow
