#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>

#include "actors/runtime.hpp"
#include "api/engine.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/random.hpp"
#include "engine/tune/float_model.hpp"
#include "engine/tune/histogram.hpp"
#include "engine/tune/probe.hpp"
#include "engine/tune/round.hpp"
#include "engine/tune/search.hpp"
#include "engine/tune/smoothing.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::WithinRel;

constexpr int64_t rows = 8, width = 48;

// `first`, a Tanh, `second`, a residual Add and `third`.
GraphBuilder three_layers() {
  GraphBuilder graph;
  const auto weights = [&](uint64_t seed) { return graph.constant(noise({width, width}, seed, 0.2)); };
  const Wire x = graph.input("x", DType::float32, {rows, width});
  const Wire hidden = graph.op("Tanh", {graph.op("MatMul", {x, weights(1)}, {}, "first")});
  const Wire branch =
      graph.op("Gemm", {hidden, weights(2), graph.constant(noise({width}, 3))}, {{"transB", 1}}, "second");
  const Wire sum = graph.op("Add", {branch, hidden}, {}, "residual");
  graph.output("y", graph.op("MatMul", {sum, weights(4)}, {}, "third"));
  return graph;
}

Calibration calibrated(const Graph& graph, const Tunables& tunables, const Tensor& input) {
  Calibration calibration;
  const std::vector<Tensor> values = evaluate_values(graph, {input});
  for (ValueId id : tunables.roundable()) {
    Histogram histogram;
    histogram.add(values[id].values<float>());
    calibration.ranges[id] = histogram.best_quantization();
  }
  return calibration;
}

// Every lowering is offered where it is allowed, and takes no time.
Estimates all_offered(const Graph& graph, const Tunables& tunables) {
  Estimates estimates;
  for (Lowering lowering : all_lowerings) {
    estimates[lowering].resize(graph.node_limit());
    for (NodeId id : tunables.nodes()) estimates[lowering][id].is_offered = tunables.allows(id, lowering);
  }
  return estimates;
}

Sample run(const SupervisedGraph& model, const Tensor& input) {
  Outcome outcome = model.run({input}, {});
  if (outcome.error) std::rethrow_exception(outcome.error);
  return outcome.outputs;
}

double rounding_error(std::span<const float> values, Quantization range) {
  double sum = 0;
  for (float value : values) {
    const double level = std::clamp<double>(std::rint(value / range.scale) + range.zero_point, 0, 255);
    sum += std::pow((level - range.zero_point) * range.scale - value, 2);
  }
  return sum;
}

// Each sample's one output is 1, but off by its entry.
OutputError error_of(const Reals& offsets) {
  OutputError error;
  for (double offset : offsets) error.add({Tensor::scalar(1 + offset)}, {Tensor::scalar(1.0)});
  return error;
}

}  // namespace

TEST_CASE("a range clips long tails, and has less error than the whole range") {
  const RandomStream random(1);
  std::vector<float> values(1 << 18);
  for (uint64_t index = 0; float& value : values)
    value = static_cast<float>(std::exp(random.normal(index++) / 2) - 1);
  Histogram histogram;
  histogram.add(values);
  const Quantization best = histogram.best_quantization();
  const auto [low, high] = std::ranges::minmax(values);
  const float whole = (high - low) / 255;
  CHECK(best.scale < whole);
  CHECK(rounding_error(values, best) <
        rounding_error(values, {whole, static_cast<int32_t>(std::lround(-low / whole))}));
}

TEST_CASE("any values get a usable range") {
  const float infinity = std::numeric_limits<float>::infinity();
  for (const std::vector<float>& values :
       std::vector<std::vector<float>>{{}, {0, 0}, {-3, -2}, {1e-44F}, {3e38F, -3e38F}, {-infinity, 1}}) {
    Histogram histogram;
    histogram.add(values);
    const Quantization range = histogram.best_quantization();
    CHECK((std::isnormal(range.scale) && range.scale > 0));
    CHECK((range.zero_point >= 0 && range.zero_point <= 255));
  }
}

TEST_CASE("rounding that is fitted to correlated inputs has less error on others like them") {
  struct Layer {
    std::string op;
    Shape input, weights;
    Attributes attributes;
    Lowering lowering = Lowering::int8;
  };
  const Layer layer = GENERATE(
      Layer{"Conv",
            {2, 16, 12, 12},
            {8, 16, 3, 3},
            {{"pads", Integers{1, 1, 1, 1}}, {"strides", Integers{2, 1}}}},
      Layer{"Conv", {1, 24, 200}, {12, 8, 3}, {{"group", 3}, {"dilations", Integers{2}}}},
      Layer{"MatMul", {2, 100, 150}, {150, 20}}, Layer{"Gemm", {200, 150}, {20, 150}, {{"transB", 1}}},
      Layer{"MatMul", {200, 150}, {150, 20}, {}, Lowering::int8_blocks_of_32});
  INFO(layer.op << " by weights of " << count_of(layer.weights));
  const auto draw = [&](uint64_t seed) {
    Tensor input = noise(layer.input, seed, 0.1);
    for (int64_t index = 0; float& value : input.values<float>())
      value += static_cast<float>(
          1 + (layer.op == "Conv" ? index++ / split_at(layer.input, 1).inner : index++) % 2);
    return input;
  };
  GraphBuilder builder;
  const Wire x = builder.input("x", DType::float32, layer.input);
  builder.output(
      "y", builder.op(layer.op, {x, builder.constant(noise(layer.weights))}, layer.attributes, "layer"));
  const Graph graph = simplified(builder.graph());
  const Node& node = graph.node(graph.find_node("layer"));
  const Tunables tunables(graph);

  const auto error_with = [&](int64_t patches) {
    Calibration calibration = calibrated(graph, tunables, draw(1));
    calibration.patches[{node.inputs[1], output_channel_axis(node)}].add(node, layer.weights, draw(1),
                                                                         patches, RandomStream(0));
    Graph int8 = lowered(graph, tunables, tunables.uniform(layer.lowering), calibration);
    infer_shapes(int8);
    return relative_error(evaluate(int8, {draw(2)})[0], evaluate(graph, {draw(2)})[0]);
  };
  CHECK(error_with(150) < 0.75 * error_with(0));
}

TEST_CASE("the probe predicts the error of each lowering of each node") {
  const Engine engine({.threads = 1});
  const Graph graph = simplified(three_layers().graph());
  const Tunables tunables(graph);
  const Tensor input = noise({rows, width}), expected = evaluate(graph, {input})[0];
  Calibration calibration = calibrated(graph, tunables, input);
  double norm = 0;
  for (double value : to_reals(expected)) norm += value * value;
  REQUIRE(judged_tensors(graph, tunables, true) == std::set{graph.outputs()[0]});

  const ErrorProbe probe = make_probe(graph, tunables, all_offered(graph, tunables),
                                      {{graph.outputs()[0], norm}}, true, calibration);
  REQUIRE(probe.subjects.size() == 3 * 4 + 2);
  const SupervisedGraph probing(engine.runtime(), [&] { return probe.graph; }, {});
  constexpr int runs = 600;
  Reals squares(probe.subjects.size());
  for (int round = 0; round < runs; ++round) {
    const Sample outputs = run(probing, input);
    for (size_t port = 1; double& square : squares)
      square += std::pow(to_reals(outputs[port++])[0], 2) / runs;
  }
  for (size_t index = 0; const auto& [lowering, id] : probe.subjects) {
    INFO(graph.node(id).name << " in " << format_as(lowering));
    Mix mix = tunables.uniform(Lowering::float32);
    mix[id] = lowering;
    const SupervisedGraph model(engine.runtime(), [&] { return lowered(graph, tunables, mix, calibration); },
                                {});
    const double error = relative_error(run(model, input)[0], expected);
    CHECK(error < (lowering == Lowering::bfloat16 ? 0.005 : 0.02));
    CHECK_THAT(std::sqrt(squares[index++]), WithinRel(error, 0.12));
  }
}

TEST_CASE("a node is judged by the last tensor that a gradient reaches") {
  GraphBuilder builder;
  const Wire x = builder.input("x", DType::float32, {rows, width});
  const Wire scores =
      builder.op("Relu", {builder.op("MatMul", {x, builder.constant(noise({width, width}))})}, {}, "scores");
  builder.output("y", builder.op(GENERATE("ArgMax", "Floor"), {scores}));
  const Graph graph = simplified(builder.graph());
  CHECK(judged_tensors(graph, Tunables(graph), true)
            .contains(graph.node(graph.find_node("scores")).outputs[0]));
}

TEST_CASE("nodes weigh their time, their error and the conversions between them") {
  const Engine engine({.threads = 2});
  const Graph graph = simplified(three_layers().graph());
  const Tunables tunables(graph);
  const Calibration calibration = calibrated(graph, tunables, noise({rows, width}));
  const NodeId first = graph.find_node("first"), second = graph.find_node("second"),
               third = graph.find_node("third");
  Estimates estimates{{Lowering::float32, std::vector<Estimate>(graph.node_limit())}};
  std::vector<Estimate>& int8 = estimates[Lowering::int8] = estimates[Lowering::float32];
  for (NodeId id : {first, second, third}) estimates[Lowering::float32][id].time = 10'000;
  int8[first] = {.time = 2000, .squared_error = 1, .reads_rounded = true, .is_offered = true};
  int8[second] = {.time = 2000, .squared_error = 100, .reads_rounded = true, .is_offered = true};
  // It gains less than a conversion costs.
  int8[third] = {.time = 9950, .squared_error = 0.001, .reads_rounded = true, .is_offered = true};

  const auto lowered_at = [&](double price) {
    const PrecisionRound round(graph, tunables, estimates, calibration);
    const SupervisedGraph agreed(engine.runtime(), {.import = [&] { return Graph(graph); },
                                                    .pipeline_kind = PipelineKind::negotiating,
                                                    .candidates = round.candidates(price)});
    const Mix mix = round.mix_of(agreed.plan().agreement.choices);
    std::vector ids{first, second, third};
    std::erase_if(ids, [&](NodeId id) { return mix[id] == Lowering::float32; });
    return ids;
  };
  CHECK(lowered_at(1) == std::vector{first, second});
  CHECK(lowered_at(1000) == std::vector{first});
  CHECK(lowered_at(1e5).empty());
  int8[graph.find_node("residual")].writes_rounded = true;
  CHECK(lowered_at(1) == std::vector{first, second, third});
}

TEST_CASE("the search holds the tolerance however far off the prediction is") {
  constexpr int nodes = 200;
  constexpr double tolerance = 0.03, node_error = 2e-5;
  const double surprise = GENERATE(0.5, 1.0, 2.0);
  const auto lowered_count = [](const Mix& mix) { return std::ranges::count(mix, Lowering::int8); };
  // Node n saves n + 1 ns.
  const auto negotiate = [&](double price) {
    Proposal proposal{price, Mix(nodes, Lowering::float32)};
    for (int node = 0; node < nodes; ++node) {
      if (node + 1 > price * node_error) proposal.mix[node] = Lowering::int8;
    }
    proposal.predicted_squared_error = static_cast<double>(lowered_count(proposal.mix)) * node_error;
    return proposal;
  };
  const auto measure = [&](const Proposal& proposal) {
    return Trial{proposal, 10'000 - lowered_count(proposal.mix),
                 error_of(Reals(8, surprise * std::sqrt(proposal.predicted_squared_error)))};
  };
  const auto best = MixSearch{tolerance, 10'000, negotiate, measure}.run();
  REQUIRE(best);
  CHECK(best->error.on_set_aside() <= tolerance);
  CHECK(best->error.on_set_aside() > 0.9 * tolerance);
  CHECK_FALSE(MixSearch{1e-5, 10'000, negotiate, measure}.run());
}

TEST_CASE("a mix fails if the samples set aside do, or if the samples differ too much to tell") {
  CHECK(Trial{.error = error_of(Reals(8, 0.009))}.excess(0.01) < 1);
  CHECK(Trial{.error = error_of({0, 0.02, 0, 0, 0, 0.02, 0, 0})}.excess(0.01) > 1);
  const Trial uneven{.error = error_of({0.022, 0, 0, 0, 0, 0, 0, 0})};
  CHECK(uneven.error.on_calibration() < 0.01);
  CHECK(uneven.excess(0.01) > 1);
}

TEST_CASE("the error is the worst output's, and counts the integers that differ") {
  const float masked = -std::numeric_limits<float>::infinity();
  const auto error = [&](const Tensor& scores, const Tensor& labels) {
    OutputError found;
    found.add({scores, labels}, {floats({3}, {3, 4, masked}), ints({1, 2, 3, 4})});
    return found.on_calibration();
  };
  CHECK_THAT(error(floats({3}, {3, 4.5, masked}), ints({1, 2, 3, 4})), WithinRel(0.1));
  CHECK_THAT(error(floats({3}, {3, 4.5, masked}), ints({1, 2, 3, 900})), WithinRel(0.25));
  CHECK(std::isinf(error(floats({3}, {3, NAN, masked}), ints({1, 2, 3, 4}))));
  CHECK(std::isinf(error(floats({3}, {3, 4, masked}), ints({1, 2, 3}))));
}

TEST_CASE("smoothing keeps the float results, and lowers int8's error") {
  const bool has_residual = GENERATE(false, true);
  GraphBuilder builder;
  const Tensor scale = noise({width}, 1), weights = noise({width, width}, 2), input = noise({rows, width});
  scale.values<float>()[5] = 100;
  for (float& weight : weights.values<float>().subspan(5 * width, width)) weight /= 100;
  const Wire x = builder.input("x", DType::float32, {rows, width});
  const Wire norm =
      builder.op("LayerNormalization", {x, builder.constant(scale), builder.constant(noise({width}, 3))});
  builder.output("y", builder.op("MatMul", {norm, builder.constant(weights)}, {}, "layer"));
  if (has_residual) builder.output("other", builder.op("Neg", {norm}));
  const Graph plain = simplified(builder.graph());
  const Sample expected = evaluate(plain, {input});

  Graph smoothed = plain;
  const std::set<ValueId> tensors = smoothable_tensors(plain);
  REQUIRE(tensors.size() == 1);
  ChannelSizes sizes;
  sizes.add(evaluate_values(plain, {input})[*tensors.begin()]);
  smooth(smoothed, *tensors.begin(), sizes);
  CHECK(smoothed.order().size() == plain.order().size() + (has_residual ? 1 : 0));
  for (size_t port = 0; const Tensor& output : evaluate(smoothed, {input}))
    CHECK(relative_error(output, expected[port++]) < 1e-6);

  const auto int8_error = [&](const Graph& graph) {
    const Tunables tunables(graph);
    Calibration calibration = calibrated(graph, tunables, input);
    Graph int8 = lowered(graph, tunables, tunables.uniform(Lowering::int8), calibration);
    infer_shapes(int8);
    return relative_error(evaluate(int8, {input})[0], expected[0]);
  };
  CHECK(int8_error(smoothed) < int8_error(plain) / 10);
}

}  // namespace actorflow::test
