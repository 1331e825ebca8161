#include "engine/cluster/gpt.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engine/graph/verifier.hpp"

namespace actorflow {
namespace {

int64_t parameter_count(const Graph& graph) {
  int64_t count = 0;
  for (NodeId id : parameter_nodes(graph)) count += count_of(ParameterInfo(graph.node(id)).shape);
  return count;
}

TEST_CASE("gpt: the graph has GPT-2's parameters, and a padded vocabulary") {
  const GptSizes sizes = GptSizes::parse("gpt:seq=1024,layers=12,hidden=768,heads=12");
  const Graph graph = gpt_graph(sizes);
  verify(graph);
  CHECK(parameter_count(graph) == 124'439'808 + (50304 - 50257) * 768);
  const Dims& logits = *graph.value(graph.outputs()[0]).facts.dims;
  CHECK(logits == Dims{graph.value(graph.inputs()[0]).facts.dims->front(), 1024, 50304});
  CHECK(parameter_count(gpt_graph(sizes, 8)) - parameter_count(graph) == int64_t{51200 - 50304} * 768);
}

TEST_CASE("gpt: a bad description is refused with its fault") {
  for (const auto& [description, fault] : {
           std::pair{"gpt:layers=2,hidden=8,heads=2", "it needs seq=N"},
           {"gpt:layers=2,hidden=8,heads=3,seq=4", "cannot be divided among 3 heads"},
           {"gpt:layers=two", "not a whole number"},
           {"gpt:layers=2,layers=3", "layers is given twice"},
           {"gpt:depth=2", "'depth' is not one of layers"},
           {"gpt:layers", "not of the form key=value"},
       })
    CHECK_THROWS_WITH(GptSizes::parse(description), Catch::Matchers::ContainsSubstring(fault));
}

}  // namespace
}  // namespace actorflow
