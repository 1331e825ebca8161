#include "engine/train/batch_norm.hpp"

#include "engine/check.hpp"
#include "engine/ops/batch_sums.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/train/coupled_batch.hpp"

namespace actorflow {
namespace {

void require_lowerable(const Graph& graph, const Node& node) {
  check<Unsupported>(
      graph.value(node.inputs[1]).facts.has_rank(1) && !graph.value(node.inputs[0]).facts.has_rank(1),
      "{}: training needs a channel axis, and one statistic for each channel", node);
  for (ValueId output : std::span(node.outputs).subspan(1)) {
    check<Unsupported>(output == absent || graph.value(output).uses.empty(),
                       "{}: the model reads the statistics that it gives, which training does not support",
                       node);
  }
}

void track_statistics(Composer& composer, const Node& node, Symbol sums) {
  Graph& graph = composer.graph();
  const auto is_tracked = [&](size_t port) {
    const Node* producer = graph.producer(node.inputs[port]);
    return producer != nullptr && has_trait(*producer, Trait::parameter);
  };
  if (!is_tracked(3) && !is_tracked(4)) return;
  const DType dtype = graph.value(node.inputs[3]).facts.dtype;
  const auto measured = composer.op_with_outputs(2, "BatchStatistics", {sums}, {{"dtype", onnx_code(dtype)}});
  for (size_t port : {3, 4}) {
    if (!is_tracked(port)) continue;
    const ValueId moved = graph.add_op(node.name + "/MovingAverage", "MovingAverage",
                                       {node.inputs[port], measured[port - 3].id},
                                       {{"momentum", node.attributes.real("momentum", 0.9F)}});
    graph.value(moved).facts = graph.value(node.inputs[port]).facts;
    graph.value(moved).form = {dtype, {}};
  }
}

// Has the node, which is not in the graph yet, give the result of its one user.
void absorb(Graph& graph, Node& node, NodeId user) {
  node.outputs = graph.node(user).outputs;
  graph.remove_node(user);
}

void absorb_residual(Graph& graph, Node& node) {
  const NodeId add = sole_user_if(graph, node.outputs[0], "Add");
  if (add == absent) return;
  const ValueId residual = other_input(graph.node(add), node.outputs[0]);
  const auto& dims = graph.value(residual).facts.dims;
  if (!dims || dims != graph.value(node.outputs[0]).facts.dims) return;
  node.inputs.push_back(residual);
  absorb(graph, node, add);
}

void absorb_clamp(Graph& graph, Node& node) {
  if (const NodeId relu = sole_user_if(graph, node.outputs[0], "Relu"); relu != absent) {
    node.attributes.set("min", 0.0);
    return absorb(graph, node, relu);
  }
  const NodeId clip = sole_user_if(graph, node.outputs[0], "Clip");
  if (clip == absent || graph.node(clip).inputs.size() != 3) return;
  const auto low = scalar_of(graph, graph.node(clip).inputs[1]),
             high = scalar_of(graph, graph.node(clip).inputs[2]);
  if (!low || !high || !(*low < *high)) return;
  node.attributes.set("min", *low);
  node.attributes.set("max", *high);
  absorb(graph, node, clip);
}

void lower(Graph& graph, NodeId id, int64_t ranks) {
  const Node& node = graph.node(id);
  require_lowerable(graph, node);
  Composer composer(graph, node.name);
  Symbol sums = composer.op("BatchSums", {composer.symbol(node.inputs[0])}, {{"size", ranks}});
  if (ranks > 1) sums = composer.op("AllReduce", {sums}, {{"group", "data"}, {"size", ranks}});
  track_statistics(composer, node, sums);
  Node lowered{node.name,
               "BatchNormalize",
               {node.inputs[0], sums.id, node.inputs[1], node.inputs[2]},
               {node.outputs[0]},
               {{"epsilon", node.attributes.real("epsilon", 1e-5F)}, {"size", ranks}}};
  absorb_residual(graph, lowered);
  absorb_clamp(graph, lowered);
  graph.replace_node(id, std::move(lowered));
}

}  // namespace

void lower_batch_norms(Graph& graph, const TrainOptions& options) {
  const int64_t ranks = options.batch_norm == BatchNorm::synchronised ? options.layout.data() : 1;
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.op == "BatchNormalization" && measures_batch(Site(node, input_facts(graph, node))))
      lower(graph, id, sees_whole_batch(node) ? 1 : ranks);
  }
}

}  // namespace actorflow
