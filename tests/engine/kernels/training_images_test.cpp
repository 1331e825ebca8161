#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "harness/batch_norms.hpp"
#include "harness/gradients.hpp"

namespace actorflow::test {
namespace {

// Winograd's transforms cost about a digit, and these sums are long.
constexpr double tolerance = 2e-4;

struct ConvCase {
  std::string what;
  Shape input, weights;
  Attributes attributes;
  Texts kernels{"conv.taps", "conv.weights", "pool.sums"};
  std::string op = "Conv";
};

const Attributes::Entry same{"auto_pad", "SAME_UPPER"};
Attributes::Entry groups(int64_t count) { return {"group", count}; }
Attributes::Entry list(const char* name, Integers values) { return {name, std::move(values)}; }

// Small values, so that sums over a whole batch stay near 1.
Wire small(TestGraph& g, const Shape& shape, int64_t terms) {
  return g.fed(noise(shape, g.inputs.size(), 1 / std::sqrt(static_cast<double>(terms))));
}

}  // namespace

TEST_CASE("training kernels: convolutions match the portable ones", "[kernels]") {
  const Texts winograd{"conv.taps", "conv.weights", "conv.winograd4_taps", "conv.winograd4_weights"};
  const Texts depthwise{"conv.depthwise_taps", "conv.depthwise_weights"};
  const auto two = list("strides", {2, 2});
  const std::vector<ConvCase> cases{
      {"3x3", {2, 19, 9, 11}, {21, 19, 3, 3}, {same}, winograd},
      {"uneven pads, wide", {1, 80, 3, 6}, {70, 80, 3, 3}, {list("pads", {2, 0, 1, 1})}, winograd},
      {"many tiles", {3, 16, 37, 30}, {16, 16, 3, 3}, {same}, winograd},
      {"pads wider than the window", {1, 16, 2, 3}, {5, 16, 3, 3}, {list("pads", {4, 0, 1, 5})}},
      {"one pixel, deep", {7, 300, 1, 1}, {20, 300, 3, 3}, {same}},
      {"strided to one pixel", {5, 12, 2, 2}, {270, 12, 3, 3}, {two, list("pads", {1, 1, 1, 1})}},
      {"strides that skip pixels", {2, 33, 6, 7}, {65, 33, 1, 1}, {two}},
      {"only padding", {2, 3, 1, 1}, {4, 3, 1, 1}, {two, list("pads", {1, 1, 1, 1})}},
      {"a stem", {2, 3, 41, 38}, {24, 3, 7, 7}, {two, list("pads", {3, 3, 3, 3})}},
      {"large weights, many pixels", {2, 100, 15, 15}, {90, 100, 3, 3}, {same, list("dilations", {2, 1})}},
      {"dilated", {1, 9, 12, 13}, {17, 9, 2, 3}, {list("dilations", {3, 2}), list("strides", {1, 3})}},
      {"groups", {2, 60, 5, 5}, {33, 20, 3, 2}, {groups(3)}},
      {"two filters a channel", {2, 5, 4, 4}, {10, 1, 3, 3}, {groups(5), same}},
      {"depthwise", {2, 19, 19, 17}, {19, 1, 3, 3}, {groups(19), same}, depthwise},
      {"depthwise, strided", {3, 40, 11, 12}, {40, 1, 5, 5}, {groups(40), same, two}, depthwise},
      {"one axis", {2, 7, 30}, {9, 7, 4}, {list("strides", {3}), same}},
      {"three axes", {2, 4, 3, 5, 4}, {6, 4, 2, 3, 1}, {same}},
      {"transposed",
       {2, 6, 4, 5},
       {6, 6, 3, 3},
       {two, list("output_padding", {1, 0})},
       {"conv.taps", "conv.weights"},
       "ConvTranspose"},
  };
  for (const ConvCase& test : cases) {
    INFO(test.what);
    TestGraph g;
    const Wire x = small(g, test.input, count_of(test.input) / test.input[1]);
    const Wire weights = small(g, test.weights, count_of(test.weights) / test.weights[1]);
    g.gives({g.op(test.op, {x, weights, g.random({test.weights[0]})}, test.attributes)});
    check_graph(with_backward(g), test.kernels, tolerance);
  }
}

TEST_CASE("training kernels: a convolution with changing weights takes an epilogue", "[kernels]") {
  TestGraph g;
  const Wire x = g.random({2, 16, 5, 6}, Shape{-1, 16, -1, -1});
  const Wire sums = g.op("Conv", {x, small(g, {16, 16, 3, 3}, 144), g.random({16})}, {same});
  g.gives({g.op(GENERATE("Relu", "Tanh"), {g.op("Add", {sums, x})})});
  check_graph(g, {"conv.taps", "conv.winograd4_taps"}, tolerance);
}

TEST_CASE("training kernels: pools match the portable ones", "[kernels]") {
  const auto kernel = list("kernel_shape", {3, 3});
  const std::vector<std::pair<std::string, Attributes>> cases{
      {"MaxPool", {kernel, list("strides", {2, 2}), list("pads", {1, 1, 1, 1})}},
      {"MaxPool", {list("kernel_shape", {1, 2}), list("strides", {3, 3}), {"ceil_mode", 1}}},
      {"AveragePool", {kernel, list("strides", {2, 1}), list("pads", {1, 0, 2, 1})}},
      {"AveragePool", {kernel, same, {"count_include_pad", 1}}},
      {"GlobalAveragePool", {}},
      {"GlobalMaxPool", {}}};
  for (const auto& [op, attributes] : cases) {
    // Half of the values are zero, as after a ReLU, so maxima tie.
    const Tensor images = noise({3, 19, 8, 7});
    for (float& value : images.values<float>()) value = std::max(value, 0.F);
    TestGraph g;
    g.gives({g.op(op, {g.fed(images)}, attributes)});
    check_graph(with_backward(g), {"pool.gradient"});
  }
}

TEST_CASE("training kernels: a gate's gradient stays channels-last", "[kernels]") {
  TestGraph g;
  const Wire x = g.random({3, 19, 5, 4});
  g.gives({g.op("Mul", {x, g.op("ReduceMean", {x, g.list({2, 3})})})});
  check_graph(with_backward(g), {"move.expand", "pool.sums"});
}

TEST_CASE("training kernels: batch normalisation matches the portable one", "[kernels]") {
  const Shape shape = GENERATE(Shape{3, 19, 20, 21}, Shape{5, 3}, Shape{2, 32, 7});
  const std::string mode = GENERATE("plain", "residual", "frozen");
  const Shape row{shape[1]};
  TestGraph g;
  const Wire x = g.fed(mode == "plain" ? noise_between(shape, 1000, 1002) : noise(shape));
  const Wire statistic = g.constant(noise_between(row, 1, 2));
  Wire y = g.op("BatchNormalization", {x, g.random(row), g.random(row), statistic, statistic},
                {{"training_mode", mode == "frozen" ? 0 : 1}});
  if (mode == "residual") y = g.op("Clip", {g.op("Add", {y, g.random(shape)}), g.scalar(0), g.scalar(1)});
  lower_batch_norms(g.gives({y}));
  check_graph(with_backward(g),
              mode == "frozen"
                  ? Texts{"batch_norm.frozen"}
                  : Texts{"batch_norm.sums", "batch_norm.apply", "batch_norm.slopes", "batch_norm.gradient"},
              1e-4);
}

}  // namespace actorflow::test
