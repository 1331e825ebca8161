#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "engine/check.hpp"
#include "engine/dump/manifest.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/trace/trace.hpp"
#include "harness/fake_gpu.hpp"
#include "harness/gpu.hpp"
#include "harness/scratch_folder.hpp"
#include "harness/small_models.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

const ModelOptions cuda{.target = Target::cuda};

Tensor to_gpu(const Tensor& tensor) { return convert(tensor, on(Device::cuda, tensor.form())); }

// Long enough to be run by the actors, recorded and replayed.
void check_against_cpu(const GraphBuilder& graph, const std::vector<Inputs>& runs) {
  const Engine engine({.threads = 2});
  const Model model = engine.load(graph, cuda), reference = engine.load(graph);
  for (const Inputs& inputs : runs) {
    const Result expected = reference.run(inputs);
    for (size_t port = 0; const Tensor& output : model.run(inputs).outputs)
      check_close(output, expected.outputs[port++], 1e-4);
  }
}

}  // namespace

TEST_CASE("without a GPU, the cuda target says what is missing", "[cuda]") {
  if (gpu_absence().empty()) SKIP("this machine has a GPU");
  const Engine engine({.threads = 1});
  CHECK_THROWS_WITH(engine.load(small_mlp(), cuda), ContainsSubstring("the cuda target cannot be used: "));
  CHECK(engine.load(small_mlp()).run({{"x", noise({1, 64})}}).outputs.size() == 1);
}

TEST_CASE("a replayed run follows its inputs and their shapes", "[cuda][executor]") {
  require_gpu();
  std::vector<Inputs> runs;
  for (int64_t tokens : {5, 5, 5, 3, 5, 3, 3, 90, 5, 5, 5})
    runs.push_back({{"x", noise({2, tokens, 64}, runs.size())}});
  check_against_cpu(small_transformer(), runs);
  if (const FakeGpuCounts* counts = fake_gpu_counts()) CHECK(counts->replays > 0);
}

TEST_CASE("branches on several queues keep the graph's order", "[cuda][executor]") {
  require_gpu();
  TestGraph g;
  Wire x = g.random({4, 16});
  for (int layer = 0; layer < 3; ++layer) {
    std::vector<Wire> branches;
    for (int64_t width : {8, 5, 3})
      branches.push_back(g.op("MatMul", {g.op("Softmax", {g.op("MatMul", {x, g.weight({16, width})})}),
                                         g.weight({width, width})}));
    x = g.op("Concat", branches, {{"axis", 1}});
  }
  std::vector<Inputs> runs;
  while (runs.size() < 4) runs.push_back({{"x0", noise({4, 16}, runs.size())}});
  check_against_cpu(g.gives({x}), runs);
  if (const FakeGpuCounts* counts = fake_gpu_counts()) CHECK(counts->waits_between_queues > 0);
}

TEST_CASE("overlapping runs on the GPU give the bits of a lone one", "[cuda][executor]") {
  require_gpu();
  const Model model =
      Engine({.threads = 4}).load(small_cnn(), {.target = Target::cuda, .precision = Precision::fp16});
  std::vector<Tensor> images, alone;
  for (uint64_t seed = 0; seed < 8; ++seed)
    alone.push_back(model.run({{"x", images.emplace_back(noise({2, 3, 24, 24}, seed))}})["y"]);
  std::vector<std::future<Result>> futures(200);
  for (size_t run = 0; run < futures.size(); ++run) futures[run] = model.submit({{"x", images[run % 8]}});
  for (size_t run = 0; run < futures.size(); ++run)
    REQUIRE(identical(futures[run].get()["y"], alone[run % 8]));
}

TEST_CASE("outputs are on the device if the inputs are", "[cuda][executor]") {
  require_gpu();
  const Model model = Engine({.threads = 1}).load(small_mlp(), cuda);
  const Tensor x = noise({3, 64}), expected = model.run({{"x", x}})["y"],
               y = model.run({{"x", to_gpu(x)}})["y"];
  model.run({{"x", to_gpu(noise({3, 64}, 1))}});
  CHECK(!is_on_gpu(expected));
  CHECK(identical(y, to_gpu(expected)));
}

TEST_CASE("an operator with no GPU kernel runs on the CPU, and explain shows it", "[cuda][executor]") {
  require_gpu();
  TestGraph g;
  const Wire x = g.op("Relu", {g.random({6, 40})});
  const Wire sums = g.op("CumSum", {x, g.constant(Tensor::scalar<int64_t>(1))}, {}, "sums");
  // The number of places depends on the data.
  const Wire places = g.op("NonZero", {g.op("Greater", {x, g.scalar(1)})});
  g.gives({g.op("Softmax", {sums}), g.op("Transpose", {g.op("Add", {places, places})}), g.op("Shape", {x})});
  CHECK(std::ranges::count(nodes_off_gpu(Engine({.threads = 1}).load(g, cuda)), "sums") == 1);
  check_against_cpu(g, {g.inputs, {{"x0", noise({6, 40}, 7)}}, g.inputs});
}

TEST_CASE("an index out of range on the GPU fails its run alone", "[cuda][executor]") {
  require_gpu();
  TestGraph g;
  g.gives({g.op("Gather", {g.weight({100, 8}), g.fed(ints({1, 2}))}, {}, "lookup")});
  const Model model = Engine({.threads = 1}).load(g, cuda);
  const Tensor expected = model.run(g.inputs).outputs[0];
  CHECK_THROWS_WITH(model.run({{"x0", ints({1, 100})}}),
                    ContainsSubstring("'lookup' (Gather): an index is out of range"));
  CHECK(identical(model.run(g.inputs).outputs[0], expected));
}

TEST_CASE("running out of GPU memory is an error that leaves the model usable", "[cuda][executor]") {
  require_gpu();
  TestGraph g;
  const Wire x = g.random({9, 1}, Shape{-1, 1});
  g.gives({g.op("ReduceMax", {g.op("MatMul", {x, g.op("Transpose", {x})})})});
  const Model model = Engine({.threads = 1}).load(g, cuda);
  const Tensor expected = model.run(g.inputs).outputs[0];
  CHECK_THROWS_WITH(model.run({{"x0", noise({500'000, 1})}}), ContainsSubstring("out of GPU memory"));
  for (int run = 0; run < 3; ++run) CHECK(identical(model.run(g.inputs).outputs[0], expected));
}

TEST_CASE("statistics on the device match the host's", "[cuda][executor]") {
  require_gpu();
  const Tensor values = noise({100'003});
  std::ranges::copy(std::vector{NAN, INFINITY, -INFINITY, -INFINITY, 0.F}, values.data<float>() + 77);
  for (DType dtype : {DType::float32, DType::float16, DType::int64, DType::boolean}) {
    const Tensor tensor = convert(values, {dtype, {}});
    const auto listed = [](const Statistics& s) {
      return Tensor::list<double>({s.min, s.max, s.squares, static_cast<double>(s.zeros()),
                                   static_cast<double>(s.negatives), static_cast<double>(s.nans),
                                   static_cast<double>(s.negative_infinities)});
    };
    check_close(listed(statistics_of(to_gpu(tensor))), listed(statistics_of(tensor)), 1e-6);
    CHECK(checksum_of(to_gpu(tensor)) == checksum_of(tensor));
  }
}

TEST_CASE("a trace has each launch's time on the device", "[cuda][executor]") {
  require_gpu();
  const ScratchFolder folder;
  const Engine engine({.threads = 1, .trace = folder / "run.trace"});
  const Model model = engine.load(small_mlp(), cuda);
  for (int run = 0; run < 3; ++run) model.run({{"x", noise({3, 64})}});
  engine.flush();
  const auto times = read_trace(folder / "run.trace").device_times;
  REQUIRE(std::ssize(times) ==
          3 * std::ranges::count(model.explain().nodes, "tuned", &Explanation::Entry::provider));
  for (const DeviceRecord& time : times) CHECK(time.started < time.finished);
  CHECK(std::ranges::is_sorted(times, {}, &DeviceRecord::started));
}

TEST_CASE("a dump from the GPU matches the CPU's, and changes no bits", "[cuda][executor]") {
  require_gpu();
  const ScratchFolder folder;
  const Engine engine({.threads = 2});
  const Inputs inputs{{"x", noise({2, 3, 24, 24})}};
  const auto dumped = [&](Target target) {
    const DumpOptions options{.path = folder / format_as(target), .net_name = "net"};
    const Model model = engine.load(
        small_cnn(), {.target = target, .graph_id = 0, .dump = std::make_shared<DumpOptions>(options)});
    model.run(inputs);
    CHECK(identical(model.run(inputs)["y"], engine.load(small_cnn(), {.target = target}).run(inputs)["y"]));
    model.flush();
    const auto iteration = options.path / "rank_0/net/0/1";
    std::map<std::string, Tensor> outputs;
    for (const Record& record : read_manifest(iteration).records) {
      if (record.port->is_output) outputs[record.port->node] = read_npy(iteration / record.file);
    }
    return outputs;
  };
  const auto expected = dumped(Target::cpu);
  int compared = 0;
  for (const auto& [node, tensor] : dumped(Target::cuda)) {
    if (!expected.contains(node)) continue;
    check_close(tensor, expected.at(node), 1e-4);
    ++compared;
  }
  CHECK(compared >= 4);
}

}  // namespace actorflow::test
