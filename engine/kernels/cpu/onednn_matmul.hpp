#pragma once

#include "engine/kernels/cpu/onednn.hpp"
#include "engine/kernels/cpu/packed_weights.hpp"

// Matmul and convolution in int8 and bfloat16 on oneDNN, which brings AMX. oneDNN only makes the sums. The
// engine's epilogue finishes them, so integer results have the same bits as on the engine's own kernels.
namespace actorflow::onednn {

constexpr DType sums_dtype(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::int8 ? DType::int32 : DType::float32;
}

/// Whether oneDNN has better instructions for an arithmetic than the engine's own kernels use here.
bool is_faster(Arithmetic arithmetic);

/// Requires that oneDNN can multiply a node's inputs in int8 or in bfloat16, with `terms` in each sum.
std::optional<Arithmetic> require_narrow_arithmetic(Query& query, int64_t terms);

/// A node as rows times weights, at nominal sizes.
struct NarrowMatmul {
  Arithmetic arithmetic;
  /// Each sum has `depth` terms for each tap. The columns are those of all the groups.
  int64_t rows, depth, columns, taps = 1, groups = 1;
  /// The axes of input 1, the columns first and the depth last.
  std::vector<int> weights_order;
  /// Input 1 as oneDNN sees it, with `weight_strides`.
  memory::desc weights;
  /// Gives a primitive from input 0 to the sums, or nothing.
  dnnl::primitive_desc (*describe)(const Site& site, Arithmetic arithmetic, bool has_bias);
  /// Whether that primitive subtracts the zero point of input 0 itself.
  bool takes_zero_point = false;
};

/// The strides of input 1 in the form that a narrow candidate asks for.
Strides weight_strides(Arithmetic arithmetic, Shape shape, const std::vector<int>& order);

/// A candidate for `offer_matmul`, unless oneDNN has no fast and exact code for the node.
std::optional<Candidate> narrow_candidate(Query& query, const NarrowMatmul& narrow);

}  // namespace actorflow::onednn
