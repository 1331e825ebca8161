#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "engine/mesh/rank.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/indices.hpp"
#include "engine/train/batch_axes.hpp"
#include "harness/gradients.hpp"

namespace actorflow::test {
namespace {

constexpr int64_t batch = 5;

Tensor drawn(const std::string& op, const Tensor& input, const Attributes& attributes,
             RunContext run_context) {
  std::vector<Tensor> inputs{input};
  if (op == "Dropout") inputs.insert(inputs.end(), {Tensor::scalar(0.25F), Tensor::scalar(true)});
  return evaluate({.name = "subject",
                   .op = op,
                   .inputs = std::vector<ValueId>(inputs.size()),
                   .outputs = {0},
                   .attributes = attributes},
                  inputs, run_context)[0];
}

Tensor rows_of(const Tensor& whole, size_t axis, Samples samples) {
  const int64_t per_sample = whole.shape()[axis] / samples.total;
  Integers places(samples.count * per_sample);
  for (int64_t place = samples.first * per_sample; int64_t& entry : places) entry = place++;
  return take(whole, axis, places);
}

Tensor ones(int64_t count) { return floats({count}, std::vector(count, 1.F)); }

TEST_CASE("a draw in training depends on the element's place in the whole batch alone") {
  for (const char* op : {"Dropout", "Bernoulli", "RandomUniformLike", "RandomNormalLike"}) {
    for (size_t axis : {0, 1}) {
      CAPTURE(op, axis);
      const Tensor input = noise_between({2 * batch, batch, 12, 11}, 0, 1);
      Attributes attributes{{"batch_axis", static_cast<int64_t>(axis)}, {"split_axis", 2}, {"split_runs", 3}};
      const Tensor whole = drawn(op, input, attributes, {.samples = {0, batch, batch}});
      for (const Samples samples : {Samples{0, 2, batch}, Samples{2, 3, batch}, Samples{4, 1, batch}}) {
        CHECK(identical(drawn(op, rows_of(input, axis, samples), attributes, {.samples = samples}),
                        rows_of(whole, axis, samples)));
        Rank rank({.ranks = 2, .tensor = 2}, 1);
        const auto part = [&](const Tensor& tensor) {
          return shard_of(rows_of(tensor, axis, samples), {Sharding::split, 2, 3}, 1, 2);
        };
        CHECK(
            identical(drawn(op, part(input), attributes, {.samples = samples, .rank = &rank}), part(whole)));
      }
    }
  }
}

TEST_CASE("a tensor with no batch axis gets the same draws on every rank") {
  const auto at = [](int64_t first) {
    return drawn("RandomUniformLike", ones(8), {{"batch_axis", -1}}, {.samples = {first, 2, 4}});
  };
  CHECK(identical(at(0), at(2)));
}

TEST_CASE("dropout masks in training have the right share, and no pattern") {
  constexpr int64_t count = 1 << 16, lags = 4096;
  const auto mask = [](uint64_t step) {
    return drawn("Dropout", ones(count + lags), {}, {.step = step, .samples = {0, 1, 1}});
  };
  const Tensor first = mask(0), second = mask(1);
  // Each element has mean 1 and variance 1/3, and so has a product of two independent ones mean 1.
  const auto deviations = [&](const Tensor& other, int64_t lag) {
    double sum = 0;
    for (int64_t i = 0; i < count; ++i)
      sum += (first.data<float>()[i] - 1) * (other.data<float>()[i + lag] - 1);
    return std::abs(sum) * 3 / std::sqrt(count);
  };
  const auto dropped = static_cast<double>(std::ranges::count(first.values<float>().first(count), 0));
  CHECK(std::abs(dropped - count * 0.25) < 4.5 * std::sqrt(count * 0.25 * 0.75));
  CHECK(deviations(second, 0) < 4.5);
  for (int64_t lag : {1, 2, 3, 8, 64, 128, 1024, 4096}) CHECK(deviations(first, lag) < 4.5);
}

TEST_CASE("dropout in training matches the portable kernel", "[kernels][gradients]") {
  TestGraph g;
  g.gives({g.op("Dropout", {g.random({3, 3001}), g.scalar(0.1F), g.constant(Tensor::scalar(true))},
                {{"batch_axis", 0}})});
  check_graph(with_backward(g), {"dropout.vector"});
  check_gradients(g);
}

TEST_CASE("the batch axis of a random node follows from its sizes") {
  for (const Dim rows : {open_size(0), Dim(7)}) {
    Graph graph;
    Composer c(graph, "model");
    const Symbol x = c.symbol(graph.add_input("x", {DType::float32, Dims{rows, open_size(1), 6}}));
    const Symbol sequence_first = c.op("Transpose", {x}, {{"perm", Integers{1, 0, 2}}});
    const std::vector<std::pair<Symbol, int64_t>> cases{
        {x, 0},
        {sequence_first, 1},
        {c.op("Reshape", {sequence_first, c.integers({0, -1, 2})}), 1},
        {c.sum(x, {0}), -1}};
    for (const auto& [like, axis] : cases)
      graph.add_output(std::to_string(like.id), c.op("RandomUniformLike", {like}).id);
    REQUIRE(mark_batch_axes(graph));
    for (size_t port = 0; port < cases.size(); ++port)
      CHECK(graph.producer(graph.outputs()[port])->attributes.integer("batch_axis") == cases[port].second);
  }
}

}  // namespace
}  // namespace actorflow::test
