#include <catch2/catch_test_macros.hpp>

#include "engine/check.hpp"
#include "engine/cluster/gpt.hpp"
#include "harness/networks.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

// On up to 16 ranks. The sizes of a micro-batch take turns.
std::vector<ParallelLayout> every_layout() {
  std::vector<ParallelLayout> layouts;
  for (int tensor : {1, 2, 4}) {
    for (int stages : {1, 2, 4}) {
      for (int ranks = tensor * stages; ranks <= std::min(16, 4 * tensor * stages);
           ranks += tensor * stages) {
        for (int choices = 0; choices < 4; ++choices) {
          const auto micro_batch = static_cast<int64_t>(layouts.size() % 3);
          layouts.push_back({ranks, tensor, stages, micro_batch, choices / 2 == 1, choices % 2 == 1});
        }
      }
    }
  }
  return layouts;
}

TEST_CASE("a GPT with a tied head gives one rank's losses, norms and state under every layout", "[layouts]") {
  const Transformer form{.layers = 4, .dropout = 0.1F};
  const LayoutCheck check(form.model(), {{form.batch(7)}, {form.batch(3, 6, 1), form.batch(2, 4, 2)}});
  for (const ParallelLayout& layout : every_layout()) check(layout);
}

TEST_CASE("so does a perceptron", "[layouts]") {
  const Mlp form{.dropout = 0.1F};
  const LayoutCheck check(form.model(), {{form.batch(9)}, {form.batch(2, 1)}});
  for (const ParallelLayout& layout : every_layout()) check(layout);
}

TEST_CASE("a job's state moves between layouts", "[layouts]") {
  const Transformer form;
  const TrainingModel model = form.model();
  const auto alone = job_for(model, brisk());
  TrainingState state{model.weights};
  for (const ParallelLayout& layout :
       std::vector<ParallelLayout>{{.ranks = 4, .pipeline = 2, .shard_optimizer = true},
                                   {.ranks = 6, .tensor = 2, .shard_optimizer = true},
                                   {.ranks = 8, .tensor = 4, .pipeline = 2, .recompute = true},
                                   {}}) {
    const auto job = job_for(model, brisk(layout), &state);
    const Batch batch = form.batch(6, 5, state.step);
    CHECK(std::abs(job->step({batch}).loss - alone->step({batch}).loss) < 1e-4);
    state = job->state();
  }
  for (const auto& [name, expected] : alone->state().tensors)
    check_close(state.tensors.at(name), expected, 1e-4);
}

TEST_CASE("the GPT that is simulated also trains", "[layouts]") {
  const Graph gpt = gpt_graph({.layers = 2, .hidden = 16, .heads = 2, .sequence = 3, .vocabulary = 256});
  const Batch batch{{"tokens", ints({2, 3}, {1, 2, 3, 200, 5, 6})},
                    {"labels", ints({2, 3}, {2, 3, 4, 5, 6, 255})}};
  LayoutCheck({gpt, fresh_weights(gpt)}, {{batch}, {batch}})({.ranks = 4, .tensor = 2, .pipeline = 2});
}

}  // namespace
}  // namespace actorflow::test
