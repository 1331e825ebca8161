#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engine/graph/listing.hpp"
#include "engine/passes/passes.hpp"
#include "harness/small_models.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

GraphBuilder negation(const std::string& name = "negate") {
  GraphBuilder b;
  b.output("y", b.op("Neg", {b.input("x", DType::float32, {1})}, {}, name));
  return b;
}

bool has_global_step(const Model& model) {
  return std::ranges::count(model.explain().nodes, "ge_global_step", &Explanation::Entry::name) == 1;
}

const Inputs one{{"x", Tensor::list(std::vector{1.F})}};

}  // namespace

TEST_CASE("the global step pass adds one variable with a control edge to the output node") {
  Graph graph = negation().graph();
  REQUIRE(insert_global_step(graph, {}));
  const NodeId id = graph.find_node("ge_global_step");
  const Value& step = graph.value(graph.node(id).outputs[0]);
  CHECK(graph.node(id).op == "Variable");
  CHECK(format_as(step.facts) == "uint64[1]");
  CHECK(step.form.layout.is_default());
  CHECK(graph.node(graph.output_node()).after == std::vector{id});

  const std::string once = listing(graph);
  CHECK_FALSE(insert_global_step(graph, {}));
  CHECK(listing(graph) == once);
}

TEST_CASE("the global step pass leaves alone an offline graph, and one with no output node") {
  Graph graph = negation().graph(), no_output;
  no_output.add_input("x", {});
  CHECK_FALSE(insert_global_step(graph, ModelOptions{.graph_options = {{"ge.runFlag", "0"}}}));
  CHECK_FALSE(insert_global_step(no_output, {}));
  CHECK_FALSE(insert_global_step(graph, subgraph_options({})));
  CHECK(insert_global_step(graph, ModelOptions{.graph_options = {{"ge.runFlag", "1"}}}));
}

TEST_CASE("another kind of node named ge_global_step is an error that leaves the graph as it was") {
  Graph graph = negation("ge_global_step").graph();
  const std::string before = listing(graph);
  CHECK_THROWS_WITH(insert_global_step(graph, {}),
                    ContainsSubstring("(Neg) has the name of the global step"));
  CHECK(listing(graph) == before);
}

TEST_CASE("each graph counts its own steps from 0, and a result carries the graph's id") {
  const Engine engine({.threads = 1});
  const Model first = engine.load(negation()),
              offline = engine.load(negation(), {.graph_options = {{"ge.runFlag", "0"}}});
  CHECK(has_global_step(first));
  CHECK_FALSE(has_global_step(offline));
  for (uint64_t step = 0; step < 3; ++step) {
    CHECK(first.run(one).global_step == step);
    CHECK(offline.run(one).global_step == step);
  }
  CHECK(offline.run(one).graph_id == 1);
  CHECK(engine.load(negation(), {.graph_id = 42}).run(one).graph_id == 42);
  CHECK_THROWS(first.run({{"x", ints({1})}}));
  CHECK(first.run(one).global_step == 3);
}

TEST_CASE("the global step variable holds the step of the last run") {
  const Engine engine({.threads = 2});
  const Model model = engine.load(negation());
  const auto step = [&] { return *model.variable("ge_global_step").data<uint64_t>(); };
  CHECK(format_as(model.variable("ge_global_step")) == "uint64[1]");
  CHECK(step() == 0);
  for (uint64_t run = 0; run < 3; ++run) {
    model.run(one);
    CHECK(step() == run);
  }
  std::vector<std::future<Result>> overlapping(8);
  for (auto& run : overlapping) run = model.submit(one);
  for (auto& run : overlapping) run.get();
  CHECK(step() == 10);

  const Model offline = engine.load(negation(), {.graph_options = {{"ge.runFlag", "0"}}});
  CHECK_THROWS_WITH(offline.variable("ge_global_step"), ContainsSubstring("no variable 'ge_global_step'"));
}

TEST_CASE("a graph can read the global step, and random numbers follow it") {
  GraphBuilder b;
  b.output("step", b.variable("ge_global_step", Tensor::zeros(DType::uint64, {1})));
  b.output("noise", b.op("RandomNormal", {}, {{"shape", Integers{4}}}));
  const Engine engine({.threads = 2});
  const Model model = engine.load(b), twin = engine.load(b);
  const Result zeroth = model.run({}), first = model.run({});
  CHECK(*first["step"].data<uint64_t>() == 1);
  CHECK_FALSE(identical(zeroth["noise"], first["noise"]));
  CHECK(identical(twin.run({})["noise"], zeroth["noise"]));
  CHECK_FALSE(identical(engine.load(b, {.seed = 1}).run({})["noise"], zeroth["noise"]));
}

TEST_CASE("runs that assign a variable take effect in step order, and a failed one not at all") {
  GraphBuilder b;
  const Wire total = b.variable("total", floats({1}, {0})), x = b.input("x", DType::float32, {1});
  const Wire assigned = b.assign(total, b.op("Add", {total, x}));
  b.output("before", total);
  b.output("after", hooked(b, assigned, [](const Call& call) {
             if (*call.input(0).data<float>() < 0) throw Error("negative");
           }));
  const Model model = Engine({.threads = 3}).load_bytes(b.to_onnx());

  std::vector<std::future<Result>> callers;
  callers.reserve(24);
  for (int caller = 0; caller < 24; ++caller)
    callers.push_back(std::async(std::launch::async, [&] { return model.run(one); }));
  for (auto& caller : callers) {
    const Result result = caller.get();
    CHECK(*result["before"].data<float>() == static_cast<float>(result.global_step));
  }
  CHECK_THROWS(model.run({{"x", floats({1}, {-100})}}));
  check_close(model.variable("total"), floats({1}, {24}));
}

}  // namespace actorflow::test
