#include "engine/plan/write_order.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engine/mesh/parameters.hpp"

namespace actorflow::test {
namespace {

// A parameter, a converted copy that a writer changes, and a view of each.
struct WrittenCopy {
  WrittenCopy() {
    Graph& graph = plan.graph;
    const ValueId parameter = add_parameter(graph, "w", DType::float32, {2});
    const ValueId copy = graph.add_conversion("copy", "TransData", parameter);
    for (const auto& [name, source] : {std::pair("parameter", parameter), {"copy", copy}})
      graph.add_op(std::string(name) + "_reader", "Relu", {graph.add_op("view", "Identity", {source})});
    graph.add_op("writer", "Overwrite", {copy, graph.add_constant("new", Tensor::scalar(0.F))});
    for (NodeId id = 0; id < graph.node_limit(); ++id) {
      const Candidate kernel{.storage = graph.node(id).op == "Identity" ? Storage::view : Storage::filled};
      plan.agreement.candidates.push_back(std::make_shared<const Candidates>(Candidates{{kernel}, {}}));
      plan.agreement.choices.push_back(0);
    }
  }

  void verify_after(const Texts& readers) {
    for (const std::string& reader : readers)
      plan.graph.add_control_edge(plan.graph.find_node(reader), plan.graph.find_node("writer"));
    plan.order = plan.graph.order();
    verify_writes(plan);
  }

  Plan plan;
};

}  // namespace

TEST_CASE("a write in place must follow the readers of the parameter and of its converted copy") {
  using Catch::Matchers::ContainsSubstring;
  CHECK_NOTHROW(WrittenCopy().verify_after({"parameter_reader", "copy_reader"}));
  CHECK_THROWS_WITH(WrittenCopy().verify_after({"parameter_reader"}),
                    ContainsSubstring("changes 'copy' in place"));
  CHECK_THROWS_WITH(WrittenCopy().verify_after({"copy_reader"}), ContainsSubstring("changes 'w' in place"));
  CHECK_THROWS_WITH(WrittenCopy().verify_after({"copy_reader", "view"}),
                    ContainsSubstring("node 'parameter_reader'"));
}

}  // namespace actorflow::test
