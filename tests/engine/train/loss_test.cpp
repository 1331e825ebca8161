#include "engine/train/loss.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "engine/ops/evaluation.hpp"
#include "engine/passes/passes.hpp"
#include "harness/graphs.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// The sum and the count that the attached loss gives.
std::vector<Tensor> totals(const TestGraph& model, const TrainOptions& options, const Tensor& labels = {}) {
  Graph graph = model.graph();
  infer_shapes(graph);
  attach_loss(graph, options);
  std::vector<Tensor> inputs;
  for (ValueId id : graph.inputs()) {
    const std::string& name = graph.value(id).name;
    inputs.push_back(name == "labels" ? labels : model.inputs.at(name));
  }
  return evaluate(graph, inputs);
}

void check_totals(const std::vector<Tensor>& actual, double sum, double count) {
  REQUIRE(actual.size() == 2);
  check_close(actual[0], Tensor::scalar(static_cast<float>(sum)));
  check_close(actual[1], Tensor::scalar(static_cast<float>(count)), 0);
}

TestGraph giving(const Tensor& output) {
  TestGraph g;
  g.gives({g.fed(output, Shape(output.rank(), -1))});
  return g;
}

}  // namespace

TEST_CASE("cross-entropy finds the classes at each rank, and skips ignored labels") {
  // Of two classes, the second is three times as likely.
  const float odds = std::log(3.F);
  const double first = -std::log(0.25), second = -std::log(0.75);
  check_totals(totals(giving(floats({2, 2}, {0, odds, 0, odds})), {}, ints({0, 1})), first + second, 2);
  check_totals(totals(giving(floats({1, 3, 2}, {0, odds, 0, odds, 9, 0})), {}, ints({1, 3}, {1, 1, -100})),
               2 * second, 2);
  check_totals(
      totals(giving(floats({1, 2, 1, 2}, {0, 0, odds, odds})), {.ignore_label = 1}, ints({1, 1, 2}, {0, 1})),
      first, 1);
}

TEST_CASE("a loss refuses labels that do not fit") {
  const TestGraph model = giving(noise({2, 3}));
  CHECK_THROWS_WITH(totals(model, {}, ints({0, 3})),
                    ContainsSubstring("the label 3 is not one of the 3 classes"));
  CHECK_THROWS_WITH(totals(model, {}, ints({-1, 0})), ContainsSubstring("the label -1"));
  CHECK_THROWS_WITH(totals(model, {}, ints({2, 1}, {0, 1})),
                    ContainsSubstring("the labels have the shape [2, 1]"));
  CHECK_THROWS_WITH(totals(model, {.loss = Loss::mse}, noise({2, 1})),
                    ContainsSubstring("the labels have the shape [2, 1]"));
  CHECK_THROWS_WITH(totals(model, {.loss = Loss::model}), ContainsSubstring("is one number"));
  CHECK_THROWS_WITH(totals(giving(noise({2})), {}), ContainsSubstring("a class axis"));
}

TEST_CASE("the squared error counts every element") {
  check_totals(
      totals(giving(floats({2, 2}, {1, 2, 3, 4})), {.loss = Loss::mse}, floats({2, 2}, {1, 0, 0, 4})), 13, 4);
}

TEST_CASE("a model's own mean counts what it averages") {
  const TrainOptions options{.loss = Loss::model};
  TestGraph g;
  const Wire logits = g.fed(Tensor::zeros(DType::float32, {2, 4, 3}), Shape{-1, 4, 3});
  const auto total = [&](Wire x) { return g.op("ReduceSum", {x}, {{"keepdims", 0}}); };
  const Wire ones = g.op("Exp", {logits});
  SECTION("tokens, some of them ignored") {
    const Wire targets = g.fed(ints({2, 3}, {0, -100, 1, 3, -100, 2}), Shape{-1, 3});
    g.gives({logits}).output("loss",
                             g.op("SoftmaxCrossEntropyLoss", {logits, targets}, {{"ignore_index", -100}}));
    check_totals(totals(g, options), 4 * std::log(4), 4);
  }
  SECTION("all tokens, scaled") {
    const Wire mean =
        g.op("NegativeLogLikelihoodLoss", {ones, g.fed(ints({2, 3}, {0, 1, 1, 3, 0, 2}), Shape{-1, 3})});
    check_totals(totals(g.gives({g.op("Div", {mean, g.scalar(2)})}), options), -3, 6);
  }
  SECTION("the samples, where no mean is seen") {
    check_totals(totals(g.gives({g.op("Sqrt", {total(ones)})}), options), 2 * std::sqrt(24), 2);
  }
}

}  // namespace actorflow::test
