#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engine/check.hpp"
#include "engine/cluster/gpt.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/place/placement.hpp"
#include "harness/networks.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using T = Transformer;

ParallelLayout by_tensor(int ranks) { return {.ranks = ranks, .tensor = ranks}; }

const Graph& graph_of(const Job& job) { return job.graphs().at(0)->plan().graph; }

// Among the collectives that the model's tensors take part in, as opposed to the update's scalars.
int64_t count(const Graph& graph, const std::string& op, bool is_backward) {
  return std::ranges::count_if(graph.order(), [&](NodeId id) {
    const Node& node = graph.node(id);
    return node.op == op && node.is_backward() == is_backward &&
           graph.value(node.inputs[0]).facts.nominal_count() > 1;
  });
}

int64_t weights_in(const Graph& graph, std::string_view prefix) {
  int64_t total = 0;
  for (NodeId id : parameter_nodes(graph)) {
    const ParameterInfo info(graph.node(id));
    if (info.role == Role::trained && graph.node(id).name.starts_with(prefix)) total += count_of(info.shape);
  }
  return total;
}

Sharding sharding_of(const Job& job, const std::string& parameter) {
  return ParameterInfo(graph_of(job).node(graph_of(job).find_node(parameter))).sharding;
}

TEST_CASE("shards are cut run by run, and join up again", "[place]") {
  const Tensor whole = floats({1, 8}, {0, 1, 2, 3, 4, 5, 6, 7});
  for (const Dim size : {Dim(8), Dim::unknown(8)}) {
    const Sharding split = split_into_runs(1, size, 4).value();
    const std::vector parts{shard_of(whole, split, 0, 2), shard_of(whole, split, 1, 2)};
    check_close(parts[1], floats({1, 4}, {2, 3, 6, 7}), 0);
    check_close(join_shards(parts, split), whole, 0);
    CHECK_THROWS_WITH(shard_of(whole, split, 0, 3), ContainsSubstring("between 3 ranks"));
  }
  check_close(join_shards(std::vector{whole, whole}, {Sharding::partial}),
              floats({1, 8}, {0, 2, 4, 6, 8, 10, 12, 14}), 0);
}

TEST_CASE("every form of transformer is split by columns and then by rows", "[place]") {
  const std::vector<Transformer> forms{
      {.dropout = 0.2F},
      {T::merged_slices, T::transposed_weight, T::einsum},
      {.projection = T::merged_reshape,
       .linear = T::flattened_gemm,
       .mixing = T::flattened_heads,
       .dropout = 0.2F},
      {T::merged_split, T::flattened_gemm, T::attention_operator},
      {.projection = T::separate, .linear = T::flattened_gemm, .key_heads = 2, .is_gated = true},
      {.projection = T::separate, .mixing = T::attention_operator, .key_heads = 2, .is_gated = true},
  };
  for (int index = 0; const Transformer& form : forms) {
    INFO("form " << index++);
    const TrainingModel model = form.model();
    const auto job = LayoutCheck(model, {{form.batch(3)}, {form.batch(2, 7)}})(by_tensor(2));
    const Graph& graph = graph_of(*job);
    // The head has one more on the way back. So small an embedding is gathered, and so are the loss's parts.
    CHECK(count(graph, "AllReduce", false) == 2 * form.layers);
    CHECK(count(graph, "AllReduce", true) == 2 * form.layers + 1);
    CHECK(count(graph, "AllGather", false) == 2);
    CHECK(count(graph, "AllGather", true) == 0);
    CHECK(weights_in(graph, "blocks.") * 2 * 10 <= weights_in(model.graph, "blocks.") * 12);
    CHECK(sharding_of(*job, "words") == Sharding{Sharding::split, 0});
    CHECK(job->graphs().at(0)->plan().placement->round.agreement.is_optimal);
  }
}

TEST_CASE("heads of keys that are fewer than the ranks are shared", "[place]") {
  for (const auto& [mixing, key_heads] : {std::pair(T::attention_operator, 1), {T::products, 2}}) {
    const Transformer form{.projection = T::separate, .mixing = mixing, .layers = 1, .key_heads = key_heads};
    const auto job = LayoutCheck(form.model(), {{form.batch(2)}, {form.batch(2)}})(by_tensor(4));
    CHECK(sharding_of(*job, "blocks.0.q.weight") == Sharding{Sharding::split, 1});
  }
}

TEST_CASE("a perceptron alternates columns and rows", "[place]") {
  const Mlp form;
  const auto job = LayoutCheck(form.model(), {{form.batch(4)}, {form.batch(4)}})(by_tensor(4));
  for (uint8_t layer = 0; layer < 4; ++layer) {
    const bool is_by_column = layer % 2 == 0;
    CHECK(sharding_of(*job, fmt::format("{}.weight", layer)) ==
          Sharding{Sharding::split, static_cast<uint8_t>(layer % 2)});
    CHECK((sharding_of(*job, fmt::format("{}.bias", layer)).kind == Sharding::split) == is_by_column);
  }
  CHECK(count(graph_of(*job), "AllReduce", false) == 2);
  CHECK(count(graph_of(*job), "AllReduce", true) == 1);
}

TEST_CASE("sizes that the ranks do not divide stay whole", "[place]") {
  const Mlp form{{5, 7, 9, 6, 7}};
  const auto job = LayoutCheck(form.model(), {{form.batch(4)}, {form.batch(4)}})(by_tensor(2));
  CHECK(sharding_of(*job, "0.weight") == Sharding{});
  CHECK(sharding_of(*job, "2.weight") == Sharding{Sharding::split, 0});

  const Transformer odd{.layers = 1, .vocabulary = 23};
  LayoutCheck(odd.model(), {{odd.batch(2)}, {odd.batch(2)}})(by_tensor(2));
}

TEST_CASE("a number of ranks that cannot share the work is refused", "[place]") {
  CHECK_THROWS_WITH(
      job_for(Transformer{.heads = 6}.model(), brisk(by_tensor(4))),
      ContainsSubstring("does not divide the 6 heads") && ContainsSubstring("--tensor 3 and --tensor 6"));
  CHECK_THROWS_WITH(job_for(Mlp().model(), brisk(by_tensor(7))),
                    ContainsSubstring("divides no axis") && ContainsSubstring("--tensor 6 and --tensor 8"));
}

TEST_CASE("a token or a label outside a split vocabulary is refused", "[place]") {
  const Transformer form{.layers = 1};
  const auto job = job_for(form.model(), brisk(by_tensor(2)));
  for (const auto& [name, cause] :
       {std::pair("tokens", "index 24 is out of range"), {"labels", "label 24 is not one of the 24"}}) {
    const Batch batch = form.batch(2);
    batch.at(name).data<int64_t>()[0] = form.vocabulary;
    CHECK_THROWS_WITH(job->step({batch}), ContainsSubstring(cause));
  }
}

TEST_CASE("a large GPT is split as Megatron splits it", "[place]") {
  const GptSizes sizes{.layers = 12, .hidden = 12288, .heads = 96, .sequence = 2048};
  const Graph whole = gpt_graph(sizes, 8);
  const Graph graph = sketch_stages(Runtime::create(2, {}), whole,
                                    {{}, std::make_shared<const TrainOptions>(brisk(by_tensor(8)))})[0];
  CHECK(count(graph, "AllReduce", false) == 2 * sizes.layers + 1);
  CHECK(count(graph, "AllReduce", true) == 2 * sizes.layers + 1);
  CHECK(weights_in(graph, "layers.") * 8 * 100 <= weights_in(whole, "layers.") * 101);
}

}  // namespace
}  // namespace actorflow::test
