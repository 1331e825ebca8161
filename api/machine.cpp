// Measures the local machine, by timing small graphs and jobs on it.
#include <unistd.h>

#include "api/benchmark.hpp"
#include "api/simulator.hpp"
#include "api/trainer.hpp"
#include "engine/check.hpp"
#include "engine/cluster/link_fit.hpp"
#include "engine/collective/mpi.hpp"
#include "engine/options/dump_options.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

constexpr double seconds_for_each = 0.4;
constexpr int max_ranks_to_link = 8;
// About what a vector kernel keeps in its registers.
constexpr double register_tile = 16;

ModelOptions undumped() { return {.dump = std::make_shared<DumpOptions>(DumpOptions{.is_enabled = false})}; }

// Times a device while all the others work too, since they share caches and memory.
class DeviceTimer {
 public:
  DeviceTimer(Engine engine, int devices) : engine_(std::move(engine)), devices_(devices) {}

  double two_inputs_us(const std::string& op, const Shape& left, const Shape& right) const {
    GraphBuilder graph;
    graph.output(
        "z", graph.op(op, {graph.input("x", DType::float32, left), graph.input("y", DType::float32, right)}));
    return run_us(graph);
  }

  double chain_us(const Texts& ops, const Shape& shape) const {
    GraphBuilder graph;
    Wire wire = graph.input("x", DType::float32, shape);
    for (const std::string& op : ops) wire = graph.op(op, {wire});
    graph.output("z", wire);
    return run_us(graph);
  }

 private:
  double run_us(const GraphBuilder& graph) const {
    const Model model = engine_.load(graph, undumped());
    const BenchmarkResult result =
        benchmark({{model, model.with_random_inputs({})}}, {devices_, seconds_for_each});
    return 1e6 * devices_ / result.runs_per_second;
  }

  Engine engine_;
  int devices_;
};

Cluster::Device measure_device(const DeviceTimer& timer) {
  constexpr int64_t side = 512, beyond_caches = 8 << 20, within_caches = 1 << 16, nodes = 200;
  const double tflops = 2e-6 * side * side * side / timer.two_inputs_us("MatMul", {side, side}, {side, side});
  const Texts assorted{"Gelu", "Softmax", "Relu", "Neg"};
  return {.float32_tflops = tflops,
          .float16_tflops = tflops,
          .tile_size = register_tile,
          .gigaelements_per_s = 1e-3 * within_caches * static_cast<double>(assorted.size()) /
                                timer.chain_us(assorted, {within_caches / side, side}),
          .memory_bandwidth_gb_per_s = 1e-3 * 3 * sizeof(float) * beyond_caches /
                                       timer.two_inputs_us("Add", {beyond_caches}, {beyond_caches}),
          .kernel_us = timer.chain_us(Texts(nodes, "Softmax"), {1, 4}) / nodes};
}

Stack measure_stack(const DeviceTimer& timer) {
  return {.pass_us = timer.chain_us({"Neg"}, {1}),
          .overlap = 0,  // The core that computes also moves the data.
          .description = "actorflow on the CPU"};
}

// The quickest step of a job that does next to nothing but, if asked, add up its input over the ranks.
double step_us(const Engine& engine, int ranks, int64_t elements, bool reduces) {
  constexpr int steps = 24;
  GraphBuilder graph;
  Wire x = graph.input("x", DType::float32, {-1, elements});
  if (reduces) x = graph.op("AllReduce", {x}, {{"group", "data"}, {"size", ranks}});
  const Wire first = graph.op("Gather", {x, graph.constant(Tensor::scalar<int64_t>(0))}, {{"axis", 1}});
  graph.output("y", graph.op("Add", {first, graph.constant(Tensor::zeros(DType::float32, {1}), "bias")}));
  Trainer trainer(
      engine, graph,
      {{.loss = Loss::mse, .layout = {.ranks = ranks}}, {.train_only = {"bias"}}, undumped(), false});
  const Batch batch{{"x", Tensor::zeros(DType::float32, {ranks, elements})},
                    {"labels", Tensor::zeros(DType::float32, {ranks})}};
  int64_t least = INT64_MAX;
  for (int step = 0; step < steps; ++step) {
    const int64_t start = now_ns();
    trainer.step(batch);
    least = std::min(least, now_ns() - start);
  }
  return static_cast<double>(least) / 1e3;
}

CollectiveTimes measure_links(const Engine& engine, int ranks, int devices_per_host) {
  CollectiveTimes times{CollectiveKind::all_reduce, ranks, devices_per_host};
  for (const int64_t elements : {1 << 10, 1 << 18, 1 << 21}) {
    const double added_us = step_us(engine, ranks, elements, true) - step_us(engine, ranks, elements, false);
    times.rows.push_back({static_cast<double>(elements * sizeof(float)), std::max(added_us, 1.0)});
  }
  return times;
}

}  // namespace

Cluster measure_machine() {
  const Engine engine;
  const World world = mpi_world().value_or(World{});
  const bool are_processes = world.size > 1;
  const int devices = are_processes ? world.on_this_host : engine.threads();

  const DeviceTimer timer(engine, are_processes ? 1 : devices);
  Cluster cluster{.device = measure_device(timer), .stack = measure_stack(timer)};
  cluster.description =
      fmt::format("A measured machine, with a device for each {}", are_processes ? "MPI process" : "core");
  cluster.device.memory_gib =
      static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE)) / devices / (1 << 30);
  cluster.host = {static_cast<double>(devices), cluster.device.memory_bandwidth_gb_per_s, 1};
  const int ranks = are_processes ? world.size : std::min(devices, max_ranks_to_link);
  if (ranks == 1) return cluster;
  return fit_links(cluster, std::array{measure_links(engine, ranks, devices)});
}

}  // namespace actorflow
