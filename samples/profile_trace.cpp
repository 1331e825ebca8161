// Traces a graph with a long branch and a short one, and asks what would make it faster.
// Usage: profile_trace [FILE]
#include <actorflow/actorflow.hpp>
#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

using namespace actorflow;

namespace {

void pause_and_copy(const Call& call) {
  std::this_thread::sleep_for(std::chrono::milliseconds(call.node().attributes.integer("ms")));
  std::ranges::copy(call.input(0).values<float>(), call.output().data<float>());
}

GraphBuilder two_branches() {
  register_operator({.name = "example::Pause",
                     .dtypes = {DType::float32},
                     .shapes = rules::same_shape,
                     .compute = pause_and_copy});
  GraphBuilder graph;
  const Wire x = graph.input("x", DType::float32, {1});
  const Wire slow = graph.op("example::Pause", {x}, {{"ms", 100}}, "long");
  const Wire quick = graph.op("example::Pause", {x}, {{"ms", 20}}, "short");
  graph.output("y", graph.op("Add", {slow, quick}, {}, "join"));
  return graph;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    const std::filesystem::path trace = count > 1 ? arguments[1] : "branches.trace";
    const Engine engine({.threads = 1, .trace = trace});
    const Model model = engine.load(two_branches());
    for (int run = 0; run < 5; ++run) model.run(model.with_random_inputs({}, run));
    engine.stop_trace();

    const Profiler profiler(trace);
    std::cout << to_text(profiler.profile()) << '\n';
    for (const char* change : {"node:long=2", "node:short=2", "workers=2"})
      std::cout << "With " << change << ", a step would take " << profiler.what_if({change}).predicted_step_ms
                << " ms.\n";

    const auto& path = profiler.profile().critical_path;
    return std::ranges::count(path, "long", &PathLink::name) == 1 &&
                   std::ranges::count(path, "short", &PathLink::name) == 0
               ? 0
               : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
