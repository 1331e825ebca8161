// Several callers share two models on one engine, and small runs overtake the large ones.
#include <actorflow/actorflow.hpp>
#include <algorithm>
#include <iostream>
#include <thread>

using namespace actorflow;

namespace {

// Stands in for `engine.load("model.onnx")`.
Model load_square(const Engine& engine, int64_t side) {
  GraphBuilder graph;
  const Wire x = graph.input("x", DType::float32, {side, side});
  graph.output("y", graph.op("MatMul", {x, x}));
  return engine.load(graph);
}

}  // namespace

int main() try {
  const Engine engine;
  const Model large = load_square(engine, 768), small = load_square(engine, 16);
  const Inputs large_inputs = large.with_random_inputs({}), small_inputs = small.with_random_inputs({});

  std::vector<std::future<Result>> queued(8);
  for (auto& run : queued) run = large.submit(large_inputs);
  {
    std::vector<std::jthread> callers(4);
    for (auto& caller : callers) caller = std::jthread([&] { small.run(small_inputs); });
  }
  const auto is_pending = [](auto& run) {
    return run.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  };
  std::cout << "The small runs ended with " << std::ranges::count_if(queued, is_pending)
            << " large ones still to go.\n";
  for (auto& run : queued) run.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
