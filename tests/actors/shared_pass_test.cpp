#include <catch2/catch_test_macros.hpp>
#include <semaphore>

#include "actors/runtime.hpp"
#include "harness/small_models.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {

TEST_CASE("a shared pass that fails, or whose maker is cancelled, harms no other run", "[faults]") {
  std::function<void()> mishap;
  const Engine engine({.threads = 1});
  engine.runtime()->set_fault_injector([&](Spot spot, std::string_view) {
    if (spot == Spot::shared_pass) mishap();
  });
  GraphBuilder b;
  b.output("y",
           b.op("MatMul", {b.input("x", DType::float32, {any_size, 128}), b.constant(noise({128, 128}))}));
  const Model model = engine.load(b);
  const Inputs inputs{{"x", noise({3, 128}, 1)}};
  const Tensor expected = model.run(inputs)["y"];

  const RunOptions doomed{.cancellation = std::make_shared<Cancellation>()};
  bool throws = false;
  SECTION("it fails") { throws = true; }
  SECTION("it succeeds") {}
  mishap = [&] {
    doomed.cancellation->cancel();
    if (throws) throw std::bad_alloc();
  };

  // The engine's one thread is held until all four are there.
  std::binary_semaphore is_held(0), may_go(0);
  model.submit(inputs, {}, [&](std::future<Result>) {
    is_held.release();
    may_go.acquire();
  });
  is_held.acquire();
  std::future<Result> first = model.submit(inputs, doomed);
  std::array others{model.submit(inputs), model.submit(inputs), model.submit(inputs)};
  may_go.release();

  CHECK_THROWS_AS(first.get(), Cancelled);
  for (auto& other : others) CHECK(identical(other.get()["y"], expected));
  CHECK(engine.stats().models.at(0).shared_firings == 4);
}

}  // namespace actorflow::test
