// A failure at each stage and each node in turn.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <mutex>
#include <thread>

#include "engine/check.hpp"
#include "harness/networks.hpp"
#include "harness/scratch_folder.hpp"
#include "harness/small_models.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::map<std::string, std::function<void()>> mishaps{
    {"sabotage", [] { throw std::runtime_error("sabotage"); }},
    {"bad_alloc", [] { throw std::bad_alloc(); }},
};

// An engine that notes each place that it passes, and has one mishap at the place that it is armed for.
class Minefield {
 public:
  Minefield() {
    engine.runtime()->set_fault_injector([this](Spot spot, std::string_view name) {
      std::unique_lock lock(mutex_);
      passed_[spot].emplace(name);
      if (!mishap_ || spot != spot_ || name != name_) return;
      const auto mishap = std::exchange(mishap_, nullptr);
      lock.unlock();
      mishap();
    });
  }

  void arm(Spot spot, const std::string& name, const std::function<void()>& mishap) {
    const std::lock_guard lock(mutex_);
    std::tie(spot_, name_, mishap_) = std::tie(spot, name, mishap);
  }

  std::set<std::string> passed(Spot spot) {
    const std::lock_guard lock(mutex_);
    return passed_[spot];
  }

 private:
  std::mutex mutex_;
  std::map<Spot, std::set<std::string>> passed_;
  Spot spot_ = Spot::stage;
  std::string name_;
  std::function<void()> mishap_;

 public:
  const Engine engine{{.threads = 3}};
};

// Branches, a size that depends on data, and a loop.
GraphBuilder assorted_graph() {
  GraphBuilder body;
  body.input("trip", DType::int64, {});
  body.output("again", body.input("condition", DType::boolean, {}));
  body.output("next", body.op("Softmax", {body.input("state", DType::float32, {4, 8})}, {}, "inner"));

  GraphBuilder b;
  const Wire x = b.input("x", DType::float32, {4, 8});
  const Wire product = b.op("MatMul", {x, b.constant(noise({8, 8}))});
  const Wire looped =
      b.op("Loop", {b.constant(Tensor::scalar<int64_t>(2)), {}, product}, {{"body", body.subgraph()}});
  b.output("y", b.op("Add", {looped, b.op("Tanh", {x})}));
  b.output("places", b.op("NonZero", {b.op("Relu", {product})}));
  return b;
}

// The run's error, or nothing if it gave the expected bits.
std::optional<std::string> error_of(std::future<Result> run, const Result& expected) {
  try {
    const Result result = run.get();
    CHECK(std::ranges::equal(result.outputs, expected.outputs,
                             [](const Tensor& a, const Tensor& b) { return identical(a, b); }));
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("a failure at any stage ends that load, and harms no other model", "[faults]") {
  Minefield field;
  const Model bystander = field.engine.load(assorted_graph());
  const Inputs inputs{{"x", noise({4, 8}, 1)}};
  const Result expected = bystander.run(inputs);
  REQUIRE(field.passed(Spot::stage).size() > 10);
  for (const std::string& stage : field.passed(Spot::stage)) {
    auto meanwhile = bystander.submit(inputs);
    for (const auto& [cause, mishap] : mishaps) {
      field.arm(Spot::stage, stage, mishap);
      CHECK_THROWS_WITH(field.engine.load(assorted_graph()),
                        ContainsSubstring(stage) && ContainsSubstring(cause));
    }
    const auto cancellation = std::make_shared<Cancellation>();
    field.arm(Spot::stage, stage, [&] { cancellation->cancel(); });
    CHECK_THROWS_AS(field.engine.load(assorted_graph(), {.cancellation = cancellation}), Cancelled);
    const auto error = error_of(std::move(meanwhile), expected);
    CHECK(!error);
  }
  CHECK(!error_of(field.engine.load(assorted_graph()).submit(inputs), expected));
}

TEST_CASE("a failure at any node ends one run, and harms no other", "[faults]") {
  const ScratchFolder folder;
  const Inputs inputs{{"x", noise({4, 8}, 1)}};
  {
    Minefield field;
    field.engine.start_trace(folder / "faults.trace");
    const Model model = field.engine.load(assorted_graph());
    const Result expected = model.run(inputs);
    REQUIRE(field.passed(Spot::work).contains("inner"));
    for (const std::string& node : field.passed(Spot::work)) {
      for (const Spot spot : {Spot::work, Spot::actor}) {
        for (const auto& [cause, mishap] : mishaps) {
          field.arm(spot, node, mishap);
          std::array runs{model.submit(inputs), model.submit(inputs), model.submit(inputs)};
          Texts errors;
          for (auto& run : runs) {
            if (const auto error = error_of(std::move(run), expected)) errors.push_back(*error);
          }
          REQUIRE(errors.size() == 1);
          CHECK_THAT(errors[0], ContainsSubstring(node) && ContainsSubstring(cause));
          CHECK((errors[0].find("exited") != std::string::npos) == (spot == Spot::actor));
        }
      }
      const auto cancellation = std::make_shared<Cancellation>();
      field.arm(Spot::work, node, [&] { cancellation->cancel(); });
      CHECK_THROWS_AS(model.run(inputs, {cancellation}), Cancelled);
    }
    CHECK(!error_of(model.submit(inputs), expected));
  }
  CHECK(inputs.at("x").owner().use_count() == 1);
  CHECK(Profiler(folder / "faults.trace").profile().messages > 0);
}

TEST_CASE("a failure at any node of a job ends its step on every rank", "[faults]") {
  Minefield field;
  const Mlp form{{6, 8, 5}};
  const TrainingModel model = form.model();
  const PlanOptions options{{}, std::make_shared<const TrainOptions>(brisk({.ranks = 4, .pipeline = 2}))};
  const auto new_job = [&] { return Job(field.engine.runtime(), model.graph, {model.weights}, options); };
  const double loss = new_job().step({form.batch(8)}).loss;
  for (const std::string& node : field.passed(Spot::work)) {
    for (const Spot spot : {Spot::work, Spot::actor}) {
      INFO(node);
      Job job = new_job();
      field.arm(spot, node, mishaps.at("sabotage"));
      CHECK_THROWS_WITH(job.step({form.batch(8)}),
                        ContainsSubstring("sabotage") && ContainsSubstring("rank"));
      try {
        const double again = job.step({form.batch(8)}).loss;
        CHECK(again == loss);
      } catch (const Error& error) {
        CHECK_THAT(error.what(), ContainsSubstring("resume from a checkpoint"));
      }
    }
  }
}

// scripts/sanitize wants a report of this, to show that ThreadSanitizer is not blind between actors.
TEST_CASE("two nodes race", "[.race]") {
  int64_t unguarded = 0;
  std::atomic<int> arrived = 0;
  const auto race = [&](const Call&) {
    ++unguarded;
    for (arrived.fetch_add(1, std::memory_order_relaxed); arrived.load(std::memory_order_relaxed) < 2;)
      std::this_thread::yield();
  };
  GraphBuilder b;
  const Wire x = b.input("x", DType::float32, {1});
  b.output("y", b.op("Add", {hooked(b, x, race, "left"), hooked(b, x, race, "right")}));
  Engine({.threads = 2}).load(b).run({{"x", noise({1})}});
  CHECK(unguarded > 0);
}

}  // namespace actorflow::test
