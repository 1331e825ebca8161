#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <cmath>

#include "engine/kernels/vector/arithmetic.hpp"
#include "engine/ops/onednn_isa.hpp"
#include "engine/tensor/cast.hpp"
#include "harness/candidates.hpp"
#include "harness/plans.hpp"
#include "harness/targets.hpp"

namespace actorflow::test {
namespace {

// Two roundings to bfloat16's eight bits, of results near 1.
constexpr double tolerance = 2e-2;

bool onednn_takes(Precision precision) {
  return precision == Precision::bf16 && has_bfloat16_dot() && onednn_uses(dnnl_cpu_isa_avx512_core_bf16);
}

}  // namespace

TEST_CASE("a matmul multiplies half-precision weights as they are stored", "[kernels]") {
  const Precision precision = GENERATE(Precision::fp16, Precision::bf16);
  const auto [rows, depth, columns] =
      GENERATE(std::array<int64_t, 3>{1, 8400, 20}, std::array<int64_t, 3>{30, 37, 70},
               std::array<int64_t, 3>{7, 500, 48});
  TestGraph g;
  const Wire product = g.op(
      "MatMul", {g.random({rows, depth}), g.weight({depth, columns}, 1 / std::sqrt(depth))}, {}, "layer");
  g.gives({g.op("Tanh",
                {g.op("Add", {g.op("Add", {product, g.weight({columns})}), g.random({rows, columns})})})});
  const auto ran = check_target(g, {.precision = precision}, tolerance);
  check_ran({"matmul.packed"}, ran);
  CHECK(ran.contains("matmul.onednn") == onednn_takes(precision));
  CHECK(size_of(Planned(g, {.precision = precision}).node("layer").inputs[1].dtype) == 2);
}

TEST_CASE("a matmul of two computed factors rounds both to bfloat16", "[kernels]") {
  const int64_t transposes_a = GENERATE(0, 1), transposes_b = GENERATE(0, 1);
  const auto [rows, depth, columns] = GENERATE(
      std::array<int64_t, 3>{70, 135, 83}, std::array<int64_t, 3>{1, 1, 5}, std::array<int64_t, 3>{3, 2, 1});
  // These are exact in bfloat16, so only a result that is stored in it is rounded.
  const auto factor = [](const Shape& shape) {
    return cast(cast(noise(shape, shape[0]), DType::bfloat16), DType::float32);
  };
  TestGraph g;
  g.gives({g.op("Gemm",
                {g.fed(factor(transposes_a != 0 ? Shape{depth, rows} : Shape{rows, depth})),
                 g.fed(factor(transposes_b != 0 ? Shape{columns, depth} : Shape{depth, columns}))},
                {{"transA", transposes_a}, {"transB", transposes_b}})});
  check_ran({"matmul.streamed"},
            check_candidates(proposed(g), inputs_in_order(g), {.precision = Precision::bf16}, 1e-2));
}

TEST_CASE("attention multiplies in bfloat16", "[kernels]") {
  TestGraph g;
  const Wire scores = g.op("MatMul", {g.random({2, 3, 51, 9}), g.random({2, 3, 9, 71})});
  g.gives(
      {g.op("MatMul", {g.op("Softmax", {g.op("Mul", {scores, g.scalar(0.3F)})}), g.random({2, 3, 71, 20})})});
  check_ran({"attention.blocked"},
            check_candidates(proposed(g), inputs_in_order(g), {.precision = Precision::bf16}, tolerance));
}

TEST_CASE("convolutions, pools and norms read and write half precision", "[kernels]") {
  const Precision precision = GENERATE(Precision::fp16, Precision::bf16);
  const Integers pads{1, 1, 1, 1};
  TestGraph g;
  const Wire stem =
      g.op("Relu", {g.op("Conv", {g.random({2, 3, 11, 9}), g.weight({32, 3, 3, 3}, 0.1)}, {{"pads", pads}})});
  const Wire grouped = g.op("Conv", {stem, g.weight({32, 16, 3, 3}, 0.1), g.weight({32}, 0.1)},
                            {{"pads", pads}, {"group", 2}});
  const Wire sum = g.op("Add", {grouped, stem});
  const Wire filtered = g.op("Conv", {sum, g.weight({32, 1, 3, 3}, 0.2)}, {{"pads", pads}, {"group", 32}});
  const Wire pooled = g.op("MaxPool", {filtered}, {{"kernel_shape", Integers{3, 3}}, {"pads", pads}});
  const Wire gated = g.op("Mul", {pooled, g.op("GlobalAveragePool", {pooled})});
  g.gives({g.op("Conv", {gated, g.weight({21, 32, 1, 1}, 0.1)}),
           g.op("LayerNormalization", {g.random({5, 40}), g.weight({40}, 0.5)})});
  const auto ran = check_target(g, {.precision = precision}, tolerance);
  check_ran({"conv.direct", "conv.depthwise", "pool.window", "pool.global", "tiles", "norm.rows"}, ran);
  CHECK(ran.contains("conv.onednn_narrow") == onednn_takes(precision));
}

TEST_CASE("a matmul whose factors the model rounds to bfloat16 runs in it", "[kernels]") {
  TestGraph g;
  const auto to = [&](Wire x, DType dtype) { return g.op("Cast", {x}, {{"to", onnx_code(dtype)}}); };
  const Wire x = to(to(g.op("Neg", {g.random({64, 96})}), DType::bfloat16), DType::float32);
  const Wire weights = to(g.constant(cast(noise({96, 80}, 7, 0.1), DType::bfloat16)), DType::float32);
  g.gives({g.op("MatMul", {x, weights}, {}, "rounded"),
           g.op("MatMul", {x, g.weight({96, 80}, 0.1)}, {}, "exact")});
  check_ran({"matmul.packed"}, check_target(g, {}, 1e-5));
  const Planned planned(g);
  CHECK(planned.node("rounded").inputs[0].dtype == (has_bfloat16_dot() ? DType::bfloat16 : DType::float32));
  CHECK(planned.node("rounded").inputs[1].dtype == DType::bfloat16);
  CHECK(planned.node("exact").inputs[1].dtype == DType::float32);
}

}  // namespace actorflow::test
