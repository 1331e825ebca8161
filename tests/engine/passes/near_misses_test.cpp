// Graphs that match a pass's pattern, or nearly do, against the same graphs as they are written.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>

#include "engine/check.hpp"
#include "engine/graph/listing.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/options/train_options.hpp"
#include "engine/passes/pipeline.hpp"
#include "engine/passes/training_passes.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/pipeline.hpp"
#include "harness/gradients.hpp"
#include "harness/near_misses.hpp"
#include "harness/seeds.hpp"

namespace actorflow::test {
namespace {

using Results = std::vector<Tensor>;

const PlanOptions training{{}, std::make_shared<const TrainOptions>()};

Graph& edited(TestGraph& g) { return const_cast<Graph&>(g.graph()); }
Results unfused(const TestGraph& g) { return evaluate(g.graph(), inputs_in_order(g)); }

// Runs the stage's optional passes. One that reports no change must have made none.
void run_passes(std::string_view stage, Graph& graph, const PlanOptions& options) {
  const auto& stages = stage == "differentiate" ? training_stages() : pass_stages();
  for (const Pass& pass : std::ranges::find(stages, stage, &PassStage::name)->passes) {
    if (!pass.is_optional) continue;
    INFO(pass.name);
    const std::string before = listing(graph);
    if (!pass.run(graph, options)) REQUIRE(listing(graph) == before);
  }
}

// A fused node rounds less often than its members do. So an element may be that of the unfused graph in its
// own dtype or in float64, give or take the gap between those, or what rounding errors in the inputs would
// do.
class Reference {
 public:
  Reference(uint64_t seed, DType dtype, bool has_gradients)
      : rounding_(dtype == DType::float16 ? 0x1p-11 : 0x1p-18),
        has_gradients_(has_gradients),
        own_(results_of(near_miss(seed, {dtype}))) {
    for (uint64_t trial = 0; trial < 5; ++trial)
      wide_.push_back(
          results_of(near_miss(seed, {DType::float64, trial == 0 ? 0 : 2 * rounding_, trial << 32})));
  }

  void check(const Results& results) const {
    REQUIRE(results.size() == own_.size());
    for (size_t port = 0; port < results.size(); ++port) {
      INFO("output " << port);
      REQUIRE(format_as(results[port]) == format_as(own_[port]));
      const Reals actual = to_reals(results[port]), own = to_reals(own_[port]);
      for (size_t i = 0; i < actual.size(); ++i) {
        const double exact = wide_[0][port].data<double>()[i], slack = slack_at(port, i, own[i]);
        const auto is_near = [&](double wanted) {
          return actual[i] == wanted || std::abs(actual[i] - wanted) <= slack ||
                 (std::isnan(actual[i]) && std::isnan(wanted));
        };
        if (!is_near(own[i]) && !is_near(exact))
          FAIL("element " << i << " is " << actual[i] << ", not " << own[i] << " or " << exact);
      }
    }
  }

 private:
  Results results_of(const TestGraph& g) const {
    return has_gradients_ ? unfused(with_backward(g)) : unfused(g);
  }

  double slack_at(size_t port, size_t index, double own) const {
    const double exact = wide_[0][port].data<double>()[index];
    if (!std::isfinite(exact)) return 0;
    double moved = rounding_ * (1 + std::abs(exact));
    if (std::isfinite(own)) moved = std::max(moved, std::abs(own - exact));
    for (const Results& jittered : wide_)
      moved = std::fmax(moved, std::abs(jittered[port].data<double>()[index] - exact));
    return 8 * moved;
  }

  // That of float32 leaves room for Winograd's transforms.
  double rounding_;
  bool has_gradients_;
  Results own_;
  std::vector<Results> wide_;
};

void check_values(const Engine& engine, uint64_t seed, DType dtype) {
  const Reference reference(seed, dtype, false);
  TestGraph g = near_miss(seed, {dtype});
  infer_shapes(edited(g));
  INFO(listing(g.graph()));
  for (Target target : {Target::cpu, Target::cube}) {
    INFO("on the target " << format_as(target));
    reference.check(engine.load(g, {.target = target}).run(g.inputs).outputs);
  }
  // A GPU's passes are the most, and a fused node's members say what it computes.
  for (const char* stage : {"simplify", "propose-fusions"})
    run_passes(stage, edited(g), ModelOptions{.target = Target::cuda});
  reference.check(unfused(g));
}

void check_gradients(const Engine& engine, uint64_t seed) {
  const Reference reference(seed, DType::float32, true);
  TestGraph forward = near_miss(seed, {});
  infer_shapes(edited(forward));
  INFO("with its gradients:\n" << listing(forward.graph()));
  for (const char* stage : {"simplify", "differentiate"}) run_passes(stage, edited(forward), training);
  TestGraph g = with_backward(forward);
  fold_transposes(edited(g), training);
  reference.check(engine.load(g).run(g.inputs).outputs);
}

}  // namespace

TEST_CASE("near-misses of every fusion keep their values and gradients", "[kernels]") {
  const uint64_t seed = GENERATE(from_range(seeds(110)));
  CAPTURE(seed);
  const Engine engine({.threads = 1});
  check_values(engine, seed, DType::float32);
  check_values(engine, seed, DType::float16);
  check_gradients(engine, seed);
}

}  // namespace actorflow::test
