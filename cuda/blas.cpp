// cuBLASLt is column-major, so it is asked for the transposed result: b' a'.
#include "cuda/blas.hpp"

#include <cublasLt.h>

#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

constexpr uint64_t max_workspace = 32 << 20;

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

cublasLtHandle_t handle() {
  static auto* const instance = [] {
    cublasLtHandle_t made = nullptr;
    check_blas(cublasLtCreate(&made));
    return made;
  }();
  return instance;
}

cudaDataType_t data_type(DType dtype) {
  return dtype == DType::float16 ? CUDA_R_16F : dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

template <class Object, class Key, class Value>
void set(cublasStatus_t (*setter)(Object, Key, const void*, size_t), Object object, Key key, Value value) {
  check_blas(setter(object, key, static_cast<const void*>(&value), sizeof(Value)));
}

}  // namespace

class BlasMatmul::Algorithm {
 public:
  explicit Algorithm(const MatmulShape& shape) : alpha_(shape.alpha), beta_(shape.has_residual ? 1 : 0) {
    use_device();
    const bool rounds = shape.allows_tf32 && shape.dtype == DType::float32;
    check_blas(cublasLtMatmulDescInit(&matmul_, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                      CUDA_R_32F));
    describe(CUBLASLT_MATMUL_DESC_TRANSA, lay_out(b_, shape, shape.b, shape.depth, shape.columns));
    describe(CUBLASLT_MATMUL_DESC_TRANSB, lay_out(a_, shape, shape.a, shape.rows, shape.depth));
    lay_out(result_, shape, {shape.columns, 1, shape.rows * shape.columns}, shape.rows, shape.columns);
    const auto epilogue = shape.has_bias
                              ? (shape.has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                              : (shape.has_relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    choose(shape);
  }

  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }

  void run(Queue& queue, const Arrays& arrays, void* workspace) {
    const auto [result, a, b, bias, residual] = arrays;
    cublasLtMatmulDescOpaque_t matmul = matmul_;  // Lanes share this object.
    if (bias != nullptr)
      set(cublasLtMatmulDescSetAttribute, &matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    cudaStream_t stream = queue.stream();
    check_blas(cublasLtMatmul(handle(), &matmul, &alpha_, b, &b_, a, &a_, &beta_,
                              residual != nullptr ? residual : result, &result_, result, &result_,
                              &choice_.algo, workspace, choice_.workspaceSize, stream));
  }

 private:
  template <class Value>
  void describe(cublasLtMatmulDescAttributes_t key, Value value) {
    set(cublasLtMatmulDescSetAttribute, &matmul_, key, value);
  }

  static cublasOperation_t lay_out(cublasLtMatrixLayoutOpaque_t& layout, const MatmulShape& shape,
                                   const MatrixStack& stack, int64_t rows, int64_t columns) {
    const bool is_row_major = stack.column_stride == 1 && stack.row_stride >= columns;
    check_blas(cublasLtMatrixLayoutInit(&layout, data_type(shape.dtype), is_row_major ? columns : rows,
                                        is_row_major ? rows : columns,
                                        is_row_major ? stack.row_stride : stack.column_stride));
    if (shape.count > 1) {
      set(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(shape.count));
      set(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          stack.stack_stride);
    }
    return is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
  }

  void choose(const MatmulShape& shape) {
    cublasLtMatmulPreferenceOpaque_t wishes{};
    check_blas(cublasLtMatmulPreferenceInit(&wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t key, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, &wishes, key, value);
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace);
    // Partial sums stay in float32, and are added in a fixed order.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (auto key :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      wish(key, static_cast<uint32_t>(shape.alignment));
    }
    int found = 0;
    check_blas(cublasLtMatmulAlgoGetHeuristic(handle(), &matmul_, &b_, &a_, &result_, &result_, &wishes, 1,
                                              &choice_, &found));
    check<Unsupported>(found > 0, "cuBLASLt has no algorithm for it");
  }

  float alpha_, beta_;
  cublasLtMatmulDescOpaque_t matmul_{};
  cublasLtMatrixLayoutOpaque_t a_{}, b_{}, result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

BlasMatmul::BlasMatmul(const MatmulShape& shape)
    : algorithm_(
          make_aside<std::shared_ptr<Algorithm>>([shape] { return std::make_shared<Algorithm>(shape); })) {}

int64_t BlasMatmul::workspace_bytes() const { return algorithm_.get()->workspace_bytes(); }

void BlasMatmul::operator()(Queue& queue, const Arrays& arrays, void* workspace) const {
  algorithm_.get()->run(queue, arrays, workspace != nullptr ? workspace : queue.scratch(workspace_bytes()));
}

}  // namespace actorflow::cuda
