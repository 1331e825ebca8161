#include "engine/train/shard_exchanges.hpp"

#include "engine/ops/composer.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {

void lower_shard_exchanges(Graph& graph) {
  for (NodeId id : graph.order()) {
    const Node node = graph.node(id);
    if (!is_one_of(node, {"GatherShards", "ScatterShards"})) continue;
    Composer composer(graph, node.name, node.forward);
    const Symbol input = composer.symbol(node.inputs[0]);
    Attributes across_ranks{{"group", node.attributes.text("group")},
                            {"size", node.attributes.integer("size")}};
    if (node.op == "GatherShards") {
      rewrite(graph, id, "JoinShards", {composer.op("AllGather", {input}, across_ranks).id, input.id},
              node.attributes);
    } else {
      across_ranks.set("is_stacked", 1);
      rewrite(graph, id, "ReduceScatter", {composer.op("StackShards", {input}, node.attributes).id},
              across_ranks);
    }
  }
}

}  // namespace actorflow
