#include "engine/train/batch_norm.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "engine/mesh/parameters.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/evaluation.hpp"
#include "harness/batch_norms.hpp"
#include "harness/gradients.hpp"

namespace actorflow::test {
namespace {

constexpr int64_t channels = 3, width = 4;
const Attributes training{{"training_mode", 1}};

// Takes x, dy, the scale and the bias. Gives y, dx, dscale, dbias, and what the two statistics move towards.
Graph step_graph(const TrainOptions& options) {
  Graph graph;
  Composer c(graph, "norm");
  const Facts images{.dims = Dims{Dim::unknown(), channels, width}}, row{.dims = Dims{channels}};
  const ValueId x = graph.add_input("x", images), dy = graph.add_input("dy", images);
  const std::vector sources{x, graph.add_input("scale", row), graph.add_input("bias", row)};
  std::vector<Symbol> operands;
  operands.reserve(sources.size());
  for (ValueId source : sources) operands.push_back(c.symbol(source));
  for (const char* name : {"mean", "variance"})
    operands.push_back(c.symbol(add_parameter(graph, name, DType::float32, {channels}, Role::statistic)));
  const ValueId y = c.op("Relu", {c.op("BatchNormalization", operands, training)}).id;
  graph.add_output("y", y);
  lower_batch_norms(graph, options);
  for (ValueId gradient : differentiate(graph, std::array{Seed{y, dy}}, sources))
    graph.add_output(graph.value(gradient).name, gradient);
  for (Symbol statistic : {operands[3], operands[4]}) {
    const NodeId average = graph.value(statistic.id).uses.begin()->node;
    REQUIRE(graph.node(average).op == "MovingAverage");
    graph.add_output(graph.node(average).name, graph.node(average).inputs[1]);
    graph.remove_node(average);
    graph.remove_node(graph.value(statistic.id).producer);
  }
  return graph;
}

Tensor sum_of(const Tensor& a, const Tensor& b) {
  return evaluate(Node{"add", "Add", {0, 1}, {2}}, {a, b})[0];
}

Tensor rows_of(const Tensor& batch, int64_t first, int64_t count) {
  return {
      batch.form(), {count, channels, width}, batch.data<float>() + first * channels * width, batch.owner()};
}

// One rank's run of a step, a node at a time.
struct Share {
  Samples samples;
  std::vector<Tensor> values;

  void fire(const Graph& graph, const Node& node) {
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (ValueId id : node.inputs)
      inputs.push_back(graph.value(id).is_constant() ? graph.value(id).facts.value : values[id]);
    for (size_t port = 0; const Tensor& output : evaluate(node, inputs, {.samples = samples}))
      values[node.outputs[port++]] = output;
  }
};

// Runs ranks of so many samples side by side.
std::vector<Share> run(const Graph& graph, const std::vector<Tensor>& inputs, const Integers& counts) {
  std::vector<Share> ranks;
  for (int64_t first = 0; int64_t count : counts) {
    Share& rank = ranks.emplace_back(Samples{first, count, inputs[0].shape()[0]},
                                     std::vector<Tensor>(graph.value_limit()));
    std::vector<Tensor> own = inputs;
    own[0] = count > 0 ? rows_of(inputs[0], first, count) : noise({1, channels, width}, 9, 100);
    own[1] = count > 0 ? rows_of(inputs[1], first, count) : Tensor::zeros(DType::float32, own[0].shape());
    for (size_t port = 0; port < own.size(); ++port) rank.values[graph.inputs()[port]] = own[port];
    first += count;
  }
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.op == "AllReduce") {
      Tensor total = ranks[0].values[node.inputs[0]];
      for (const Share& rank : std::span(ranks).subspan(1))
        total = sum_of(total, rank.values[node.inputs[0]]);
      for (Share& rank : ranks) rank.values[node.outputs[0]] = total;
    } else if (id != graph.input_node() && id != graph.output_node()) {
      for (Share& rank : ranks) rank.fire(graph, node);
    }
  }
  return ranks;
}

std::vector<Tensor> step_inputs(const Tensor& x) {
  return {x, noise(x.shape(), 1), noise({channels}, 2), noise({channels}, 3)};
}

}  // namespace

TEST_CASE("batch norm: lowering keeps the result, and has its gradient", "[gradients]") {
  const bool has_residual = GENERATE(false, true);
  const std::string clamp = GENERATE("Identity", "Relu", "Clip");
  const Shape shape{3, channels, 2, width};
  TestGraph g;
  const Wire statistic = g.constant(noise_between({channels}, 1, 2));
  Wire y =
      g.op("BatchNormalization",
           {g.random(shape), g.random({channels}), g.random({channels}), statistic, statistic}, training);
  if (has_residual) y = g.op("Add", {g.random(shape), y});
  g.gives({clamp == "Clip" ? g.op(clamp, {y, g.scalar(-0.5), g.scalar(1)}) : g.op(clamp, {y})});
  const Tensor expected = evaluate(g.graph(), inputs_in_order(g))[0];

  lower_batch_norms(g);
  CHECK(g.graph().order().size() == (clamp == "Identity" ? 5 : 4));
  check_close(evaluate(g.graph(), inputs_in_order(g))[0], expected);
  check_gradients(g);
}

TEST_CASE("batch norm: synchronised ranks equal one rank, however uneven their shares") {
  const std::vector<Tensor> inputs = step_inputs(noise({6, channels, width}));
  const std::vector<Tensor> whole = evaluate(step_graph({}), inputs);
  const Graph graph = step_graph({.batch_norm = BatchNorm::synchronised, .layout = {.ranks = 3}});
  std::vector<Tensor> totals(2, Tensor::zeros(DType::float32, {channels}));
  for (const Share& rank :
       run(graph, inputs, GENERATE(Integers{2, 2, 2}, Integers{4, 1, 1}, Integers{5, 1, 0}))) {
    const auto output = [&](size_t port) { return rank.values[graph.outputs()[port]]; };
    const auto [first, count, total] = rank.samples;
    if (count > 0) check_close(output(0), rows_of(whole[0], first, count));
    check_close(output(1), count > 0 ? rows_of(whole[1], first, count)
                                     : Tensor::zeros(DType::float32, output(1).shape()));
    for (size_t port : {2, 3}) totals[port - 2] = sum_of(totals[port - 2], output(port));
    for (size_t port : {4, 5}) check_close(output(port), whole[port]);
  }
  for (size_t port : {2, 3}) check_close(totals[port - 2], whole[port]);
}

TEST_CASE("batch norm: the variance is unbiased, and survives a large mean") {
  const auto results = evaluate(
      step_graph({}),
      step_inputs(floats({1, channels, width}, {1, 2, 3, 6, 10001, 10002, 10003, 10006, 7, 7, 7, 7})));
  check_close(results[4], floats({channels}, {3, 10003, 7}));
  check_close(results[5], floats({channels}, {14.F / 3, 14.F / 3, 0}));
}

}  // namespace actorflow::test
