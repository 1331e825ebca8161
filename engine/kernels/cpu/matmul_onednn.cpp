// MatMul and Gemm on oneDNN, in int8 and bfloat16.
#include "engine/kernels/cpu/onednn_matmul.hpp"
#include "engine/kernels/matmul_node.hpp"

namespace actorflow {
namespace {

using dnnl::memory;

memory::desc matrix(int64_t rows, int64_t columns, DType dtype) {
  return onednn::strided({rows, columns}, dtype, {columns, 1});
}

memory::desc stored_weights(const MatrixSizes& sizes, Arithmetic arithmetic) {
  const Shape shape{sizes.depth, sizes.columns};
  return onednn::strided(shape, weights_dtype(arithmetic), onednn::weight_strides(arithmetic, shape, {1, 0}));
}

// It is given no zero point, because with one oneDNN passes its int32 sums through float32.
dnnl::primitive_desc describe(const Site& site, Arithmetic arithmetic, bool has_bias) {
  const MatrixSizes sizes = matrix_sizes(site);
  if (site.output().nominal_shape().back() != sizes.columns) return {};
  return onednn::unless_reference(dnnl::matmul::primitive_desc(
      onednn::cpu(), matrix(sizes.rows, sizes.depth, row_dtype(arithmetic)),
      onednn::in_any_layout(stored_weights(sizes, arithmetic)),
      has_bias ? matrix(1, sizes.columns, DType::float32) : memory::desc(),
      matrix(sizes.rows, sizes.columns, onednn::sums_dtype(arithmetic)), onednn::base_attributes(), true));
}

void offer_narrow(Query& query) {
  if (!require_plain_matmul(query)) return;
  const MatrixSizes sizes = matrix_sizes(query.site);
  const auto arithmetic = onednn::require_narrow_arithmetic(query, sizes.depth);
  if (!arithmetic) return;
  const onednn::NarrowMatmul narrow{
      .arithmetic = *arithmetic,
      .rows = sizes.rows,
      .depth = sizes.depth,
      .columns = sizes.columns,
      .weights_order = sizes.is_transposed ? std::vector{0, 1} : std::vector{1, 0},
      .weights = stored_weights(sizes, *arithmetic),
      .describe = describe};
  if (const auto candidate = onednn::narrow_candidate(query, narrow)) offer_matmul(query, *candidate);
}

const KernelRegistration registration{{.name = "matmul.onednn",
                                       .ops = {"MatMul", "Gemm", "BatchedGemm", "QuantizedMatMul"},
                                       .target = Target::cpu,
                                       .offer = offer_narrow}};

}  // namespace
}  // namespace actorflow
