#include "engine/ops/gemm.hpp"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_threadpool.h>

#include "engine/check.hpp"
#include "engine/ops/arithmetic.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/ops/onednn_isa.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr int64_t block_size = 256;
// Below this many multiplications, a call into oneDNN costs more than the plain loop.
constexpr int64_t min_library_work = 256;

template <class A, class B, class Result>
void multiply_plainly(const Gemm<A, B, Result>& matmul) {
  using Number = decltype(arithmetic::wrapping(Result{}));
  const auto [rows, columns, depth, a, b, result, accumulates] = matmul;
  for (int64_t row = 0; row < rows; ++row) {
    auto* __restrict sums = reinterpret_cast<Number*>(&result(row, 0));
    if (!accumulates) std::fill_n(sums, columns, 0);
    if (b.column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k) {
        const auto factor = static_cast<Number>(a(row, k));
        const B* terms = &b(k, 0);
        vector_loop(columns, [=](int64_t column) { sums[column] += factor * terms[column]; });
      }
    } else {
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t k = 0; k < depth; ++k) sums[column] += static_cast<Number>(a(row, k)) * b(k, column);
      }
    }
  }
}

// A matrix as BLAS describes it.
struct Storage {
  template <class T>
  Storage(Matrix<T> matrix, int64_t rows, int64_t columns) {
    const bool row_major = matrix.column_stride == 1 && matrix.row_stride >= columns;
    order = row_major ? 'N' : 'T';
    leading = row_major ? matrix.row_stride : std::max(matrix.column_stride, rows);
  }

  char order;
  int64_t leading;
};

// Given no thread pool, oneDNN stays on this thread, but it may still split sums by this thread-local count.
void keep_sums_whole() { dnnl_threadpool_interop_set_max_concurrency(1); }

void check_status(dnnl_status_t status) {
  check(status == dnnl_success, "oneDNN's matmul failed with status {}", static_cast<int>(status));
}

template <class T>
void multiply_block(const Gemm<T>& block) {
  multiply_plainly(block);
}

void multiply_block(const Gemm<float>& block) {
  const auto [rows, columns, depth, a, b, result, accumulates] = block;
  if (rows * columns * depth < min_library_work) return multiply_plainly(block);
  if (depth > max_plain_terms) {
    return sum_pairwise(result, rows, columns, depth, stretch_terms,
                        [&](int64_t first, int64_t end, Matrix<float> sums) {
                          multiply_block(stretch_of(block, first, end, sums));
                        });
  }
  const Storage left(a, rows, depth), right(b, depth, columns);
  keep_sums_whole();
  check_status(dnnl_sgemm(left.order, right.order, rows, columns, depth, 1, a.data, left.leading, b.data,
                          right.leading, accumulates ? 1 : 0, result.data, result.row_stride));
}

void multiply_bytes_in_library(const ByteGemm& block) {
  const auto [rows, columns, depth, a, b, result, accumulates] = block;
  const Storage left(a, rows, depth), right(b, depth, columns);
  const int32_t no_offset = 0;
  keep_sums_whole();
  check_status(dnnl_gemm_u8s8s32(left.order, right.order, 'F', rows, columns, depth, 1, a.data, left.leading,
                                 0, b.data, right.leading, 0, accumulates ? 1 : 0, result.data,
                                 result.row_stride, &no_offset));
}

void multiply_block(const ByteGemm& block) {
  if (block.rows * block.columns * block.depth < min_library_work) return multiply_plainly(block);
  if (onednn_uses_vnni()) return multiply_bytes_in_library(block);
  // Other processors add pairs of matmuls in 16 bits, which only suffice if the top bit goes separately.
  std::vector<uint8_t> bits(block.rows * block.depth);
  ByteGemm part = block;
  part.a = {bits.data(), block.depth};
  for (const int mask : {0x7f, 0x80}) {
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t k = 0; k < block.depth; ++k) bits[row * block.depth + k] = block.a(row, k) & mask;
    }
    multiply_bytes_in_library(part);
    part.accumulates = true;
  }
}

template <class Matmul>
void multiply_blocks(const Matmul& whole) {
  const Strips rows(whole.rows, block_size), columns(whole.columns, block_size);
  const double block_ns = matmul_ns(rows.width(), columns.width(), whole.depth);
  parallel_for(rows.count() * columns.count(), block_ns, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block % rows.count(), column = block / rows.count();
      multiply_block(Matmul{rows.length(row), columns.length(column), whole.depth,
                            whole.a.from(rows.first(row), 0), whole.b.from(0, columns.first(column)),
                            whole.result.from(rows.first(row), columns.first(column)), whole.accumulates});
    }
  });
}

}  // namespace

template <class T>
void multiply(const Gemm<T>& matmul) {
  multiply_blocks(matmul);
}

void multiply_bytes(const ByteGemm& matmul) { multiply_blocks(matmul); }

template void multiply(const Gemm<float>&);
template void multiply(const Gemm<double>&);
template void multiply(const Gemm<int32_t>&);
template void multiply(const Gemm<int64_t>&);
template void multiply(const Gemm<uint32_t>&);
template void multiply(const Gemm<uint64_t>&);

}  // namespace actorflow
