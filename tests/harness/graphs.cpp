#include "harness/graphs.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "engine/check.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/pipeline.hpp"
#include "harness/candidates.hpp"
#include "harness/gpu.hpp"
#include "harness/targets.hpp"

namespace actorflow::test {
namespace {

bool draws(const Graph& graph) {
  return std::ranges::any_of(graph.order(), [&](NodeId id) {
    const Node& node = graph.node(id);
    return operator_of(node).kind == Kind::random || (node.body && draws(*node.body));
  });
}

void check_engine(const TestGraph& test, const ModelOptions& options, double tolerance) {
  const auto expected = evaluate(test.graph(), inputs_in_order(test));
  std::vector<Tensor> first, second;
  for (int threads : thread_counts) {
    INFO("the whole engine, at " << threads << " threads");
    const auto shuffle_seed = first.empty() ? std::nullopt : std::optional<uint64_t>(threads);
    const Model model = Engine({.threads = threads, .shuffle_seed = shuffle_seed}).load(test, options);
    const auto outputs = model.run(test.inputs).outputs;
    REQUIRE(outputs.size() == expected.size());
    if (first.empty()) {
      first = outputs;
      for (size_t port = 0; port < outputs.size(); ++port)
        check_close(outputs[port], expected[port], tolerance);
    }
    for (size_t port = 0; port < outputs.size(); ++port) REQUIRE(identical(outputs[port], first[port]));
    if (options.target != Target::cuda) continue;
    // A GPU replays what the first run's actors launched. Only random numbers may differ at that step.
    const auto replayed = model.run(test.inputs).outputs;
    if (second.empty()) second = draws(test.graph()) ? replayed : first;
    for (size_t port = 0; port < outputs.size(); ++port) REQUIRE(identical(replayed[port], second[port]));
  }
  INFO("the greedy plan");
  ModelOptions greedy = options;
  greedy.greedy = true;
  const auto outputs = Engine({.threads = 1}).load(test, greedy).run(test.inputs).outputs;
  for (size_t port = 0; port < outputs.size(); ++port) check_close(outputs[port], expected[port], tolerance);
}

}  // namespace

Wire TestGraph::fed(const Tensor& tensor, const std::optional<Shape>& declared) {
  const std::string name = fmt::format("x{}", inputs.size());
  inputs[name] = tensor;
  return input(name, tensor.dtype(), declared.value_or(tensor.shape()));
}

Wire TestGraph::random(const Shape& shape, const std::optional<Shape>& declared) {
  return fed(noise(shape, ++seed_), declared);
}

Wire TestGraph::weight(const Shape& shape, double scale) { return constant(noise(shape, ++seed_, scale)); }

TestGraph& TestGraph::gives(const std::vector<Wire>& wires) {
  for (Wire wire : wires) output(fmt::format("y{}", graph().outputs().size()), wire);
  return *this;
}

std::vector<Tensor> inputs_in_order(const TestGraph& test) {
  std::vector<Tensor> inputs;
  for (ValueId id : test.graph().inputs()) inputs.push_back(test.inputs.at(test.graph().value(id).name));
  return inputs;
}

Graph proposed(const GraphBuilder& builder, ModelOptions options) {
  options.graph_options["ge.runFlag"] = "0";
  Graph graph = builder.graph();
  graph.ensure_input_node();
  for (const PassStage& stage : pass_stages()) run_stage(stage, graph, options);
  return graph;
}

std::set<std::string> check_target(const TestGraph& graph, const ModelOptions& options, double tolerance) {
  INFO("on the target " << format_as(options.target));
  ModelOptions unfused = options;
  unfused.disabled_passes = {"simplify", "propose-fusions"};
  const Graph plain = proposed(graph, unfused), fused = proposed(graph, options);
  std::set<std::string> ran = check_candidates(plain, inputs_in_order(graph), options, tolerance);
  if (fused.order() != plain.order())
    ran.merge(check_candidates(fused, inputs_in_order(graph), options, tolerance));
  check_engine(graph, options, tolerance);
  return ran;
}

void check_ran(const Texts& kernels, const std::set<std::string>& ran) {
  for (const std::string& kernel : kernels) {
    INFO(fmt::format("{} did not run, but only {}", kernel, ran));
    CHECK(ran.contains(kernel));
  }
}

void check_graph(const TestGraph& graph, const Texts& kernels, double tolerance, Precision precision) {
  std::set<std::string> ran;
  for (Target target : {Target::cpu, Target::cube, Target::cuda}) {
    if (target != Target::cuda || gpu_absence().empty())
      ran.merge(check_target(graph, {.target = target, .precision = precision}, tolerance));
  }
  check_ran(kernels, ran);
}

}  // namespace actorflow::test
