#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <latch>
#include <semaphore>
#include <thread>

#include "engine/tensor/memory.hpp"
#include "harness/small_models.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// A model whose runs stop at their first node until they are let through.
class Gate {
 public:
  Wire hold(GraphBuilder& b) {
    return hooked(b, b.input("x", DType::float32, {1}), [this](const Call&) {
      arrived_.release();
      passes_.acquire();
    });
  }
  GraphBuilder graph() {
    GraphBuilder b;
    b.output("y", b.op("Neg", {hold(b)}));
    return b;
  }
  void await_arrival() { arrived_.acquire(); }
  void let_through(int runs) { passes_.release(runs); }

  const Inputs inputs{{"x", floats({1}, {2})}};

 private:
  std::counting_semaphore<> arrived_{0}, passes_{0};
};

template <class Work>
void on_threads(int count, const Work& work) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.push_back(std::async(std::launch::async, work, index));
  for (auto& thread : threads) thread.get();
}

}  // namespace

TEST_CASE("eight threads running three models get the same bits as a lone caller") {
  const auto load_all = [](const Engine& engine) {
    return std::vector{engine.load(small_cnn()), engine.load(small_mlp()), engine.load(small_transformer())};
  };
  const auto inputs_for = [](int model, int variant) -> Inputs {
    const int64_t batch = 1 + variant % 3;
    return {{"x", noise(model == 0   ? Shape{batch, 3, 24, 24}
                        : model == 1 ? Shape{batch * 20, 64}
                                     : Shape{batch, 30 + variant, 64},
                        variant)}};
  };
  constexpr int variants = 5;
  std::vector<Tensor> expected;
  for (int model = 0; const Model& alone : load_all(Engine({.threads = 1}))) {
    for (int variant = 0; variant < variants; ++variant)
      expected.push_back(alone.run(inputs_for(model, variant))["y"]);
    ++model;
  }

  for (const EngineOptions& options :
       {EngineOptions{.threads = 2}, {.threads = 5}, {.threads = 3, .shuffle_seed = 1}}) {
    const auto models = load_all(Engine(options));
    std::atomic<int> same = 0;
    on_threads(8, [&](int thread) {
      for (int round = thread; round < thread + 30; ++round) {
        const int model = round % 3, variant = round % variants;
        const Inputs inputs = inputs_for(model, variant);
        const Result result = round % 2 == 0 ? models[model].run(inputs) : models[model].submit(inputs).get();
        same += identical(result["y"], expected[model * variants + variant]) ? 1 : 0;
      }
    });
    CHECK(same == 8 * 30);
  }
}

TEST_CASE("a failing kernel fails its own run only") {
  GraphBuilder b;
  const Wire x = b.input("x", DType::float32, {1});
  const Wire picky = hooked(
      b, x,
      [](const Call& call) {
        if (*call.input(0).data<float>() < 0) throw std::runtime_error("negative");
      },
      "picky");
  b.output("y", b.op("Add", {picky, b.op("Abs", {x})}));
  const Model model = Engine({.threads = 2}).load(b);

  std::vector<std::future<Result>> runs;
  runs.reserve(40);
  for (int run = 0; run < 40; ++run)
    runs.push_back(model.submit({{"x", floats({1}, {run % 2 == 0 ? 3.F : -3.F})}}));
  for (int run = 0; run < 40; run += 2) {
    check_close(runs[run].get()["y"], floats({1}, {6}));
    CHECK_THROWS_WITH(runs[run + 1].get(),
                      ContainsSubstring("node 'picky'") && ContainsSubstring("float32[1]: negative"));
  }
}

TEST_CASE("independent branches run at the same time") {
  std::latch both(2);
  GraphBuilder b;
  const Wire x = b.input("x", DType::float32, {1});
  const auto meet = [&](const Call&) { both.arrive_and_wait(); };
  b.output("y", b.op("Add", {hooked(b, x, meet, "left"), hooked(b, x, meet, "right")}));
  check_close(Engine({.threads = 2}).load(b).run({{"x", floats({1}, {1})}})["y"], floats({1}, {2}));
}

TEST_CASE("no more kernels run at once than the engine has threads") {
  std::atomic<int> running = 0, most = 0;
  GraphBuilder b;
  b.output("y", hooked(b, b.input("x", DType::float32, {1}), [&](const Call&) {
             most = std::max(most.load(), ++running);
             std::this_thread::sleep_for(std::chrono::microseconds(200));
             --running;
           }));
  const Model model = Engine({.threads = 2}).load(b, {.lanes = 8});
  on_threads(8, [&](int) {
    for (int run = 0; run < 20; ++run) model.run({{"x", floats({1}, {1})}});
  });
  CHECK(most <= 2);
}

TEST_CASE("a run is cancelled, or passes its deadline, before its next node") {
  Gate gate;
  const Model model = Engine({.threads = 2}).load(gate.graph());
  const RunOptions options{.cancellation = std::make_shared<Cancellation>()};
  auto run = model.submit(gate.inputs, options);
  gate.await_arrival();
  options.cancellation->cancel();
  gate.let_through(2);
  CHECK_THROWS_AS(run.get(), Cancelled);
  CHECK_THROWS_WITH(model.run(gate.inputs, {.deadline = std::chrono::steady_clock::now()}),
                    "the run passed its deadline");
  // The run that never started took no step.
  CHECK(model.run(gate.inputs).global_step == 1);
}

TEST_CASE("a full queue refuses a run, or makes it wait") {
  Gate gate;
  const Model model = Engine({.threads = 2}).load(gate.graph(), {.lanes = 1, .max_queued = 1});
  auto first = model.submit(gate.inputs), second = model.submit(gate.inputs);
  CHECK_THROWS_AS(model.submit(gate.inputs, {.waits_when_full = false}), Busy);
  auto patient = std::async(std::launch::async, [&] { return model.run(gate.inputs); });
  gate.let_through(3);
  CHECK(first.get().global_step == 0);
  CHECK(second.get().global_step == 1);
  CHECK(patient.get().global_step == 2);
}

TEST_CASE("a small run overtakes a large one that is under way") {
  Gate gate;
  Texts order;
  GraphBuilder large;
  const Wire wide = large.op("Expand", {gate.hold(large), large.constant(ints({2048, 2048}))});
  large.output("y", hooked(large, large.op("MatMul", {wide, wide}),
                           [&](const Call&) { order.emplace_back("large"); }));
  GraphBuilder small;
  small.output("y", hooked(small, small.input("x", DType::float32, {1}),
                           [&](const Call&) { order.emplace_back("small"); }));

  const Engine engine({.threads = 1});
  const Model large_model = engine.load(large), small_model = engine.load(small);
  auto first = large_model.submit(gate.inputs);
  gate.await_arrival();
  auto second = small_model.submit(gate.inputs);
  gate.let_through(1);
  first.get();
  second.get();
  CHECK(order == Texts{"small", "large"});
}

TEST_CASE("models load and unload while others run") {
  const Engine engine({.threads = 2});
  const Inputs inputs{{"x", noise({2, 64})}};
  const Model steady = engine.load(small_mlp());
  const Tensor expected = steady.run(inputs)["y"];
  std::atomic<int> same = 0;
  on_threads(4, [&](int thread) {
    for (int round = 0; round < 20; ++round) {
      // A model that is dropped still finishes the runs that it has.
      auto run = (thread % 2 == 0 ? steady : engine.load(small_mlp())).submit(inputs);
      same += identical(run.get()["y"], expected) ? 1 : 0;
    }
  });
  CHECK(same == 80);
}

TEST_CASE("destroying an engine cancels a run that would never end") {
  GraphBuilder body;
  body.input("trip", DType::int64, {});
  body.output("again", body.input("condition", DType::boolean, {}));
  body.output("next", body.input("state", DType::float32, {1}));
  GraphBuilder b;
  b.output("y", b.op("Loop", {{}, b.constant(Tensor::scalar(true)), b.input("x", DType::float32, {1})},
                     {{"body", body.subgraph()}}));
  auto run = Engine({.threads = 2}).load(b).submit({{"x", floats({1}, {1})}});
  CHECK_THROWS_AS(run.get(), Cancelled);
}

TEST_CASE("a callback may run the model again, and drop the last reference to the engine") {
  std::promise<uint64_t> last_step;
  const Inputs inputs{{"x", noise({1, 64})}};
  {
    const Model model = Engine({.threads = 1}).load(small_mlp());
    model.submit(inputs, {},
                 [&, model](std::future<Result>) { last_step.set_value(model.run(inputs).global_step); });
  }
  CHECK(last_step.get_future().get() == 1);
}

TEST_CASE("a warm run takes no tensor memory from the system, and its outputs outlive later runs") {
  const Model model = Engine({.threads = 1}).load(small_cnn());
  const Inputs first{{"x", noise({2, 3, 24, 24}, 1)}}, second{{"x", noise({2, 3, 24, 24}, 2)}};
  const Tensor kept = model.run(first)["y"], copy = kept.clone();
  model.run(second);
  const int64_t before = system_allocations();
  for (int run = 0; run < 5; ++run) model.run(second);
  CHECK(system_allocations() == before);
  CHECK(identical(kept, copy));
}

}  // namespace actorflow::test
