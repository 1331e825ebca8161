#include <catch2/catch_test_macros.hpp>

#include "actors/job.hpp"
#include "engine/check.hpp"
#include "engine/cluster/gpt.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "harness/gpu.hpp"
#include "harness/networks.hpp"

namespace actorflow::test {
namespace {

constexpr GptSizes sizes{
    .layers = 2, .hidden = 32, .heads = 2, .sequence = 16, .vocabulary = 100, .dropout = 0};

Batch batch_for(uint64_t step) {
  const Tensor tokens(DType::int64, {6, sizes.sequence}), labels(DType::int64, tokens.shape());
  for (int64_t at = 0; at < tokens.count(); ++at) {
    const auto token = static_cast<int64_t>(RandomStream(step).bits(at) % 20);
    tokens.data<int64_t>()[at] = token;
    labels.data<int64_t>()[at] = at % 7 == 0 ? -100 : 3 * token;
  }
  return {{"tokens", tokens}, {"labels", labels}};
}

struct Trained {
  Trained(Target target, const TrainOptions& training, Precision precision = Precision::keep,
          double dropout = 0) {
    GptSizes chosen = sizes;
    chosen.dropout = dropout;
    const Graph gpt = gpt_graph(chosen, training.layout.tensor);
    Job job(Runtime::create(3, {}), gpt, {fresh_weights(gpt)},
            {{.target = target, .precision = precision}, std::make_shared<TrainOptions>(training)});
    Reals each;
    while (each.size() < 10) each.push_back(job.step({batch_for(each.size())}).loss);
    losses = Tensor::list(each);
    const Plan& plan = job.graphs().at(0)->plan();
    for (NodeId id : plan.order) {
      if (plan.graph.node(id).op == to_host_op) downloads.push_back(plan.graph.node(id).name);
    }
  }

  Tensor losses;
  Texts downloads;
};

void check_losses(const Trained& actual, const Trained& expected, double tolerance = 1e-4) {
  check_close(actual.losses, expected.losses, tolerance);
  CHECK(actual.losses.data<double>()[9] < actual.losses.data<double>()[0] - 0.1);
}

}  // namespace

TEST_CASE("a GPT trains wholly on the GPU, to the CPU's losses", "[cuda]") {
  require_gpu();
  for (const TrainOptions& training :
       {TrainOptions{.learning_rate = 3e-3, .clip_norm = 0.5},
        {.optimizer = Optimizer::sgd, .learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.01}}) {
    const Trained on_gpu(Target::cuda, training);
    check_losses(on_gpu, Trained(Target::cpu, training));
    CHECK(on_gpu.downloads.empty());
    CHECK(identical(on_gpu.losses, Trained(Target::cuda, training).losses));
  }
}

TEST_CASE("a GPT trains on the GPU in half precision, and with dropout", "[cuda]") {
  require_gpu();
  const TrainOptions training{.learning_rate = 3e-3, .loss_scale = 1024};
  const Trained expected(Target::cpu, training);
  for (Precision precision : {Precision::fp16, Precision::bf16})
    check_losses(Trained(Target::cuda, training, precision), expected, 1e-2);
  check_losses(Trained(Target::cuda, training, Precision::keep, 0.1),
               Trained(Target::cpu, training, Precision::keep, 0.1));
}

TEST_CASE("several ranks train on one GPU", "[cuda][executor]") {
  require_gpu();
  const std::map<std::string, ParallelLayout> layouts{
      {"data", {.ranks = 4}},
      {"micro-batches", {.ranks = 2, .micro_batch = 1}},
      {"a sharded optimiser", {.ranks = 2, .shard_optimizer = true}},
      {"a pipeline", {.ranks = 2, .pipeline = 2, .micro_batch = 2}},
  };
  for (const auto& [name, layout] : layouts) {
    DYNAMIC_SECTION(name) {
      const TrainOptions training{.learning_rate = 3e-3, .clip_norm = 0.5, .layout = layout};
      check_losses(Trained(Target::cuda, training), Trained(Target::cpu, training));
    }
  }
}

}  // namespace actorflow::test
