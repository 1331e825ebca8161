#include "engine/ops/matmul.hpp"

#include "engine/check.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

template <class List>
List batch_axes(const List& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(2, std::ssize(shape))};
}

int64_t offset_of(int64_t item, const Shape& batch, const Strides& strides) {
  int64_t offset = 0;
  for (size_t axis = batch.size(); item != 0 && axis-- > 0; item /= batch[axis])
    offset += item % batch[axis] * strides[axis];
  return offset;
}

}  // namespace

Dims matmul_dims(Dims a, Dims b) {
  check(!a.empty() && !b.empty(), "a matmul takes no scalars");
  const Dim depth = b[b.size() == 1 ? 0 : b.size() - 2];
  check(may_equal(a.back(), depth), "the inner sizes {} and {} differ", a.back(), depth);
  Dims result = broadcast(batch_axes(a), batch_axes(b));
  if (a.size() > 1) result.push_back(a[a.size() - 2]);
  if (b.size() > 1) result.push_back(b.back());
  return result;
}

double matmul_work(const Dims& result, const Dims& a) {
  return 2.0 * static_cast<double>(product(result).size()) * static_cast<double>(a.back().size());
}

void for_each_matmul(const Shape& a, const Shape& b, const std::function<void(const StackedMatmul&)>& body) {
  const int64_t rows = a.size() > 1 ? a[a.size() - 2] : 1, columns = b.size() > 1 ? b.back() : 1;
  const int64_t depth = a.back();
  const Shape a_batch = batch_axes(a), b_batch = batch_axes(b);
  // Products that share their right operand are one tall matmul.
  if (count_of(b_batch) == 1) return body({count_of(a_batch) * rows, columns, depth, 0, 0, 0});
  const Shape batch = to_shape(broadcast(to_dims(a_batch), to_dims(b_batch)));
  const Strides a_strides = broadcast_strides(a_batch, batch), b_strides = broadcast_strides(b_batch, batch);
  parallel_for(count_of(batch), matmul_ns(rows, columns, depth), [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item)
      body(
          {rows, columns, depth, offset_of(item, batch, a_strides), offset_of(item, batch, b_strides), item});
  });
}

void matmul_into(const Tensor& result, const Tensor& a, const Tensor& b) {
  dispatch<matmul_dtypes>(result.dtype(), [&]<class T>() {
    for_each_matmul(a.shape(), b.shape(), [&](const StackedMatmul& stacked) {
      Gemm<T> product = stacked.of<T>(a, b);
      product.result = {result.data<T>() + stacked.result_offset(), stacked.columns};
      multiply(product);
    });
  });
}

}  // namespace actorflow
