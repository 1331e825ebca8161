#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "harness/gpu.hpp"

namespace actorflow::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

// Whole numbers from 0 to below `limit`.
Tensor whole_numbers(const Shape& shape, int64_t limit) {
  const Tensor tensor(DType::int64, shape);
  for (int64_t index = 0; int64_t& value : tensor.values<int64_t>()) value = (7 * index++ + 3) % limit;
  return tensor;
}

}  // namespace

TEST_CASE("on the GPU, each function of an expression matches the portable kernel", "[cuda]") {
  TestGraph g;
  const Wire x = g.random({3, 70}), y = g.random({70});
  for (const char* op :
       {"Abs", "Atan", "Cos", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish",
        "Neg", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Tanh"}) {
    g.gives({g.op(op, {x})});
  }
  for (const char* op : {"Add", "Sub", "Mul", "Max", "Min", "PRelu"}) g.gives({g.op(op, {x, y})});
  const Wire positive = g.op("Add", {g.op("Mul", {x, x}), g.scalar(1)});
  for (const char* op : {"Sqrt", "Reciprocal", "Log"}) g.gives({g.op(op, {positive})});
  g.gives(
      {g.op("Gelu", {y}, {{"approximate", "tanh"}}), g.op("Div", {y, positive}), g.op("Pow", {positive, y})});
  check_on_gpu(g, {"cuda.expression", "cuda.function"});
}

TEST_CASE("on the GPU, integers and truth values match the portable kernels", "[cuda]") {
  TestGraph g;
  const Wire a = g.fed(whole_numbers({5, 24}, 11)), b = g.fed(whole_numbers({5, 1}, 9));
  const Wire less = g.op("Less", {a, b}), equal = g.op("Equal", {a, b});
  for (const char* op : {"Add", "Sub", "Mul", "Max", "BitwiseXor", "GreaterOrEqual"})
    g.gives({g.op(op, {a, b})});
  g.gives(
      {g.op("Where", {g.op("Or", {less, equal}), g.random({24}), g.scalar(-2)}), g.op("Not", {less}),
       g.op("Cast", {g.fed(floats({5}, {-300, -1.5, 2.75, 300, NAN}))}, {{"to", onnx_code(DType::int8)}})});
  check_on_gpu(g, {"cuda.function"});
}

TEST_CASE("on the GPU, reductions match the portable kernels", "[cuda]") {
  const std::vector<std::pair<Shape, Integers>> cases{{{5, 77}, {1}},         {{2, 9001}, {1}},
                                                      {{700, 24}, {0}},       {{2, 16, 7, 7}, {2, 3}},
                                                      {{3, 5, 4, 6}, {0, 2}}, {{40, 9}, {0, 1}}};
  for (const auto& [shape, axes] : cases) {
    DYNAMIC_SECTION(fmt::format("{} along {}", shape, axes)) {
      TestGraph g;
      const Wire x = g.random(shape);
      g.gives({g.op("ReduceMean", {x, g.list(axes)}), g.op("ReduceMax", {x, g.list(axes)}, {{"keepdims", 0}}),
               g.op("ReduceL2", {x, g.list(axes)}, {{"keepdims", 0}})});
      check_on_gpu(g, {"cuda.reduce"});
    }
  }
}

TEST_CASE("on the GPU, softmax and the norms match the portable kernels", "[cuda]") {
  for (const Shape& shape : {Shape{2, 3, 5}, {3, 4, 768}, {1, 2, 20000}}) {
    DYNAMIC_SECTION(fmt::format("{}", shape)) {
      TestGraph g;
      const Wire x = g.random(shape), scale = g.weight({shape[2]}), each = g.weight({shape[1]});
      const Wire centred = g.op("Sub", {x, g.op("ReduceMean", {x, g.list({-1})})});
      g.gives(g.op_with_outputs(3, "LayerNormalization", {x, scale, g.weight({shape[2]})}));
      g.gives({g.op("Softmax", {x}), g.op("LogSoftmax", {x}, {{"axis", 1}}),
               g.op("RMSNormalization", {x, scale}), g.op("InstanceNormalization", {x, each, each}),
               g.op("Mul", {centred, scale})});
      check_on_gpu(g, {"cuda.softmax", "cuda.norm", "cuda.expression"});
    }
  }
}

TEST_CASE("on the GPU, data movement matches the portable kernels", "[cuda]") {
  TestGraph g;
  const Wire x = g.random({2, 8, 5, 6});
  g.gives({g.op("Transpose", {x}, {{"perm", Integers{3, 0, 2, 1}}}),
           g.op("Slice", {x, g.list({-1, 1}), g.list({-9, 4}), g.list({1, 3}), g.list({-3, 1})}),
           g.op("Concat", {x, g.random({2, 3, 5, 6})}, {{"axis", 1}}),
           g.op("Expand", {g.random({5, 1}), g.list({4, 5, 8})}), g.op("Tile", {x, g.list({2, 1, 1, 3})}),
           g.op("Pad", {x, g.list({0, 0, 1, 2, 0, 1, 0, 3}), g.scalar(2)}),
           g.op("Trilu", {x}, {{"upper", 0}}),
           g.op("Gather", {g.random({11, 16}), g.fed(ints({2, 2}, {0, -1, 10, 3}))}),
           g.op("Gather", {x, g.fed(whole_numbers({4}, 6))}, {{"axis", 3}}),
           g.op("GatherElements", {x, g.fed(whole_numbers({2, 4, 3, 4}, 5))}, {{"axis", 2}}),
           g.op("GatherND", {x, g.fed(whole_numbers({2, 3, 2}, 5))}, {{"batch_dims", 1}})});
  g.gives(g.op_with_outputs(2, "Split", {x, g.list({2, 6})}, {{"axis", 1}}));
  check_on_gpu(g, {"cuda.move"});
}

TEST_CASE("on the GPU, matmuls match the portable kernels", "[cuda]") {
  const std::vector<std::pair<Shape, Shape>> cases{{{2, 33, 64}, {64, 40}},
                                                   {{13, 37}, {37, 71}},
                                                   {{2, 3, 9, 16}, {2, 3, 16, 8}},
                                                   {{2, 1, 7, 5}, {3, 5, 9}},
                                                   {{20}, {20, 8}}};
  for (const auto& [a, b] : cases) {
    DYNAMIC_SECTION(fmt::format("{} by {}", a, b)) {
      TestGraph g;
      const Wire x = g.random(a), bias = g.weight({b.back()});
      const auto linear = [&](Wire weights) { return g.op("Add", {g.op("MatMul", {x, weights}), bias}); };
      const Wire first = g.op("Gelu", {linear(g.fed(noise(b, 5, 0.2)))});
      check_on_gpu(g.gives({g.op("Relu", {g.op("Add", {linear(g.weight(b, 0.2)), first})})}),
                   {"cuda.matmul"});
    }
  }
}

TEST_CASE("on the GPU, linear layers of one input match the portable kernels", "[cuda]") {
  for (int64_t columns : {128, 20}) {
    TestGraph g;
    const Wire x = g.random({2, 9, 64});
    for (int layer = 0; layer < 3; ++layer)
      g.gives({g.op("Add", {g.op("MatMul", {x, g.weight({64, columns}, 0.1)}), g.weight({columns})})});
    check_on_gpu(g, {"cuda.siblings"});
  }
}

TEST_CASE("on the GPU, convolutions match the portable kernel", "[cuda]") {
  const Attributes padded{{"pads", Integers{1, 1, 1, 1}}};
  const std::vector<std::tuple<Shape, Shape, Attributes>> cases{
      {{2, 16, 9, 9}, {32, 16, 3, 3}, padded},
      {{2, 32, 7, 7}, {16, 32, 1, 1}, {}},
      {{1, 3, 20, 22}, {16, 3, 7, 7}, {{"strides", Integers{2, 2}}, {"pads", Integers{3, 3, 3, 3}}}},
      {{1, 16, 8, 8}, {16, 1, 3, 3}, {{"group", 16}, {"pads", Integers{0, 1, 2, 1}}}},
      {{2, 5, 30}, {7, 5, 4}, {{"dilations", Integers{2}}}},
      {{1, 8, 4, 5, 6}, {8, 8, 2, 2, 3}, {}},
  };
  for (const auto& [input, weights, attributes] : cases) {
    DYNAMIC_SECTION(fmt::format("{} by {}", input, weights)) {
      TestGraph g;
      const Wire x = g.random(input);
      const auto conv = [&] {
        return g.op("Conv", {x, g.weight(weights, 0.08), g.weight({weights[0]})}, attributes);
      };
      const Wire skip = g.op("HardSwish", {conv()});
      check_on_gpu(g.gives({g.op("Relu", {g.op("Add", {conv(), skip})})}), {"cuda.conv"});
    }
  }
}

TEST_CASE("on the GPU, pooling matches the portable kernels", "[cuda]") {
  TestGraph g;
  for (const Shape& shape : {Shape{2, 16, 9, 10}, {1, 3, 8, 8}}) {
    const Wire x = g.random(shape), each = g.weight({shape[1]});
    Attributes window{
        {"kernel_shape", Integers{3, 3}}, {"strides", Integers{2, 2}}, {"pads", Integers{1, 1, 1, 1}}};
    g.gives({g.op("MaxPool", {x}, window), g.op("AveragePool", {x}, window), g.op("GlobalAveragePool", {x}),
             g.op("BatchNormalization",
                  {x, each, each, each, g.constant(Tensor::list(std::vector(shape[1], 2.F)))})});
    window.set("count_include_pad", 1);
    window.set("ceil_mode", 1);
    g.gives({g.op("AveragePool", {x}, window)});
  }
  check_on_gpu(g, {"cuda.pool", "cuda.reduce"});
}

TEST_CASE("on the GPU, attention matches the portable kernels", "[cuda]") {
  // Queries, keys, and the widths of a key and of a value.
  for (const Shape& sizes : {Shape{128, 128, 64, 64}, {5, 201, 24, 40}, {70, 66, 128, 128}}) {
    DYNAMIC_SECTION(fmt::format("{}", sizes)) {
      const Tensor mask = noise({2, 1, sizes[0], sizes[1]}, 9);
      // One row is masked out entirely, and the next but for its last key.
      std::fill_n(mask.data<float>(), 2 * sizes[1] - 1, -infinity);
      TestGraph g;
      const Wire scores =
          g.op("MatMul", {g.random({2, 2, sizes[0], sizes[2]}),
                          g.fed(noise({2, 2, sizes[2], sizes[1]}, 8, 1 / std::sqrt(sizes[2])))});
      const Wire weights =
          g.op("Softmax", {g.op("Add", {g.op("Mul", {scores, g.scalar(0.7)}), g.fed(mask)})});
      const Wire guarded = g.op("Where", {g.op("IsNaN", {weights}), g.scalar(0), weights});
      check_on_gpu(g.gives({g.op("MatMul", {guarded, g.random({2, 2, sizes[1], sizes[3]})})}),
                   {"cuda.attention"});
    }
  }
}

}  // namespace actorflow::test
