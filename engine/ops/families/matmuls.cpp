// Matmuls.
#include <cmath>

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/factor.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/placing.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

bool is_transposed(const Operands& node, size_t port) {
  return node.attributes().flag(port == 0 ? "transA" : "transB");
}

// An input's shape as the product sees it.
Dims gemm_operand_dims(const Operands& node, size_t port) {
  Dims dims = node.dims(port);
  check(dims.size() == 2 || (dims.size() > 2 && node.node().op == "BatchedGemm"), "input {} must be a matrix",
        port);
  if (is_transposed(node, port)) std::swap(dims.end()[-2], dims.back());
  return dims;
}

double gemm_work(const Site& site) { return matmul_work(*site.output().dims, gemm_operand_dims(site, 0)); }

void gemm_shapes(Site& site) {
  const Dims dims = matmul_dims(gemm_operand_dims(site, 0), gemm_operand_dims(site, 1));
  site.set_dims(0, dims);
  if (!site.has_input(2)) return;
  check(may_equal(broadcast(dims, site.dims(2)), dims), "the addend does not broadcast to {}", dims);
}

template <class T>
Matrix<const T> gemm_operand(const Call& call, size_t port, int64_t index = 0) {
  const Shape& shape = call.input(port).shape();
  const Matrix<const T> stored{call.input(port).data<T>() + index * shape.end()[-2] * shape.back(),
                               shape.back()};
  return is_transposed(call, port) ? stored.transposed() : stored;
}

// Whole factors keep integers exact, and wrap as the product does.
template <class T>
T blend(double alpha, T product, double beta, T addend) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(alpha) * product + static_cast<T>(beta) * addend;
  } else {
    if (alpha != std::trunc(alpha) || beta != std::trunc(beta))
      return cast_number<T>(alpha * static_cast<double>(product) + beta * static_cast<double>(addend));
    const auto whole = [](double factor) { return static_cast<uint64_t>(cast_number<int64_t>(factor)); };
    return static_cast<T>(whole(alpha) * product + whole(beta) * addend);
  }
}

template <class T>
void gemm(const Call& call) {
  const Shape& shape = call.output().shape();
  T* result = call.output().data<T>();
  const int64_t depth = call.input(0).shape()[is_transposed(call, 0) ? 0 : 1];
  multiply<T>(
      {shape[0], shape[1], depth, gemm_operand<T>(call, 0), gemm_operand<T>(call, 1), {result, shape[1]}});

  const double alpha = call.attributes().real("alpha", 1), beta = call.attributes().real("beta", 1);
  const bool adds = call.has_input(2) && beta != 0;
  if (!adds && alpha == 1) return;
  const T zero = 0;
  const T* addend = adds ? call.input(2).data<T>() : &zero;
  const StridedLoop<2> loop(
      shape, {row_major_strides(shape), broadcast_strides(adds ? call.input(2).shape() : Shape{}, shape)});
  loop.run_parallel(0.5, [=, step = loop.steps()[1]](auto at, int64_t length) {
    for (int64_t i = 0; i < length; ++i)
      result[at[0] + i] = blend(alpha, result[at[0] + i], beta, addend[at[1] + i * step]);
  });
}

template <class T>
void batched_gemm(const Call& call) {
  const Shape a = to_shape(gemm_operand_dims(call, 0)), b = to_shape(gemm_operand_dims(call, 1));
  for_each_matmul(a, b, [&](const StackedMatmul& stacked) {
    // Transposed matrices do not join up into a tall one.
    const int64_t rows = is_transposed(call, 0) ? a.end()[-2] : stacked.rows, columns = stacked.columns;
    T* result = call.output().data<T>() + stacked.result_offset();
    for (int64_t part = 0; part * rows < stacked.rows; ++part) {
      multiply<T>({rows,
                   columns,
                   stacked.depth,
                   gemm_operand<T>(call, 0, stacked.a_index + part),
                   gemm_operand<T>(call, 1, stacked.b_index),
                   {result + part * rows * columns, columns}});
    }
  });
}

// The gradient of one factor of `left` times `right`, in the shape in which that factor is stored.
Symbol factor_gradient(size_t port, Factor left, Factor right, Symbol gradient) {
  const Symbol own = (port == 0 ? left : right).value;
  if (port == 0) {
    return own.composer->sum_to(
        left.is_transposed ? gemm(right, {gradient, true}) : gemm({gradient}, right.transposed()), own);
  }
  // All the rows that met one matrix make one deep product, with no stack of gradients to sum.
  if (own.rank() == 2 && gradient.rank() > 2 && !left.is_transposed) {
    for (Symbol* stack : {&left.value, &gradient})
      *stack = own.composer->op("Flatten", {*stack}, {{"axis", -1}});
  }
  return own.composer->sum_to(
      right.is_transposed ? gemm({gradient, true}, left) : gemm(left.transposed(), {gradient}), own);
}

void gemm_gradient(Backward& b) {
  const Factor left{b.input(0), is_transposed(b.site(), 0)}, right{b.input(1), is_transposed(b.site(), 1)};
  const Symbol scaled = b.gradient() * b.attributes().real("alpha", 1);
  for (size_t port : {0, 1}) {
    if (b.wants(port)) b.give(port, factor_gradient(port, left, right, scaled));
  }
  if (b.wants(2)) b.give(2, b.sum_to(b.gradient(), b.input(2)) * b.attributes().real("beta", 1));
}

void matmul_gradient(Backward& b) {
  Symbol left = b.input(0), right = b.input(1), gradient = b.gradient();
  // A vector is a matrix of one column, or of one row.
  for (const auto& [factor, axis] : {std::pair(&right, -1), {&left, -2}}) {
    if (factor->rank() != 1) continue;
    for (Symbol* x : {factor, &gradient}) *x = b.op("Unsqueeze", {*x, b.integers({axis})});
  }
  for (size_t port : {0, 1}) {
    if (b.wants(port))
      b.give(port, b.reshape_like(factor_gradient(port, {left}, {right}, gradient), b.input(port)));
  }
}

void matmul_sharding(Placing& p) {
  const size_t left = p.site.rank(0), right = p.site.rank(1), rank = p.output_dims().size();
  p.split({ShardedAxis::input(0, left - 1), ShardedAxis::input(1, right - std::min<size_t>(right, 2))})
      .result = Strategy::summands;
  if (right < 2) return;
  p.split({ShardedAxis::input(1, right - 1), ShardedAxis::output(0, rank - 1)});
  if (left < 2) return;
  p.split({ShardedAxis::input(0, left - 2), ShardedAxis::output(0, rank - 2)});
  for (size_t axis = 0; axis + 2 < rank; ++axis) p.split_all(axis).is_by_head = true;
}

void gemm_sharding(Placing& p) {
  const size_t rows = is_transposed(p.site, 0) ? 1 : 0, columns = is_transposed(p.site, 1) ? 0 : 1;
  p.split_broadcast({ShardedAxis::input(1, columns), ShardedAxis::output(0, 1)}, 1, {2});
  p.split_broadcast({ShardedAxis::input(0, rows), ShardedAxis::output(0, 0)}, 0, {2});
  Strategy& inner = p.split({ShardedAxis::input(0, 1 - rows), ShardedAxis::input(1, 1 - columns)});
  inner.result = Strategy::summands;
  inner.addend = 2;
}

const OperatorFamily family{
    "Matmuls",
    {
        {.name = "MatMul",
         .inputs = {2},
         .traits = {Trait::matmul},
         .dtypes = matmul_dtypes,
         .types = rules::same_dtypes,
         .shapes = [](Site& site) { site.set_dims(0, matmul_dims(site.dims(0), site.dims(1))); },
         .compute = [](const Call& call) { matmul_into(call.output(), call.input(0), call.input(1)); },
         .work = [](const Site& site) { return matmul_work(*site.output().dims, site.dims(0)); },
         .gradient = matmul_gradient,
         .sharding = matmul_sharding},
        {.name = "Gemm",
         .inputs = {2, 3},
         .traits = {Trait::matmul},
         .dtypes = matmul_dtypes,
         .types = [](Site& site) { site.require_same_dtype({0, 1, 2}); },
         .shapes = gemm_shapes,
         .compute =
             [](const Call& call) {
               dispatch<matmul_dtypes>(call.dtype(0), [&]<class T>() { gemm<T>(call); });
             },
         .work = gemm_work,
         .gradient = gemm_gradient,
         .sharding = gemm_sharding},
        // MatMul with Gemm's `transA` and `transB`, which swap an input's last two axes.
        {.name = "BatchedGemm",
         .inputs = {2},
         .traits = {Trait::matmul},
         .in_onnx = false,
         .types = rules::same_dtypes,
         .shapes = gemm_shapes,
         .compute =
             [](const Call& call) {
               dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { batched_gemm<T>(call); });
             },
         .work = gemm_work,
         .gradient = gemm_gradient},
    }};

}  // namespace

Symbol gemm(Factor left, Factor right) {
  return left.value.composer->op(
      left.value.rank() == 2 && right.value.rank() == 2 ? "Gemm" : "BatchedGemm", {left.value, right.value},
      {{"transA", int64_t{left.is_transposed}}, {"transB", int64_t{right.is_transposed}}});
}

}  // namespace actorflow
