// Exporters write a linear layer as MatMul(x, Transpose(W)). In training W is no constant to fold, so the
// matmuls take over the Transposes of their factors, and of their results.
#include <algorithm>

#include "engine/ops/inference.hpp"
#include "engine/ops/transposition.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/passes/training_passes.hpp"

namespace actorflow {
namespace {

constexpr std::string_view flags[] = {"transA", "transB"};

bool swaps_last_axes(const Graph& graph, NodeId id) {
  if (id == absent || !graph.value(graph.node(id).inputs[0]).facts.dims) return false;
  Integers order = transpose_permutation(Site(graph.node(id), input_facts(graph, graph.node(id))));
  if (order.size() < 2) return false;
  std::swap(order.end()[-2], order.back());
  return std::ranges::is_sorted(order);
}

bool is_matrix_product(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto holds_matrices = [&](size_t port) {
    const Facts& facts = graph.value(node.inputs[port]).facts;
    return facts.dims && facts.dims->size() >= 2 && (dtypes::floats | dtypes::halves).contains(facts.dtype);
  };
  return (node.op == "MatMul" || node.op == "Gemm" || node.op == "BatchedGemm") && holds_matrices(0) &&
         holds_matrices(1);
}

bool rewrite_as_gemm(Graph& graph, NodeId id, std::vector<ValueId> inputs, Attributes attributes) {
  const bool is_flat = graph.value(graph.node(id).outputs[0]).facts.has_rank(2);
  return rewrite(graph, id, is_flat ? "Gemm" : "BatchedGemm", std::move(inputs), std::move(attributes));
}

bool fold_factor(Graph& graph, NodeId id, size_t port) {
  Node matmul = graph.node(id);
  const NodeId transpose = producer_if(graph, matmul.inputs[port], "Transpose");
  if (!swaps_last_axes(graph, transpose)) return false;
  matmul.inputs[port] = graph.node(transpose).inputs[0];
  matmul.attributes.set(flags[port], int64_t{!matmul.attributes.flag(flags[port])});
  return rewrite_as_gemm(graph, id, matmul.inputs, matmul.attributes);
}

// The transpose of A B is that of B times that of A.
bool fold_result(Graph& graph, NodeId id) {
  Node matmul = graph.node(id);
  const NodeId transpose = sole_user_if(graph, matmul.outputs[0], "Transpose");
  if (matmul.inputs.size() != 2 || !swaps_last_axes(graph, transpose)) return false;
  const int64_t left = matmul.attributes.flag(flags[1]) ? 0 : 1,
                right = matmul.attributes.flag(flags[0]) ? 0 : 1;
  matmul.attributes.set(flags[0], left);
  matmul.attributes.set(flags[1], right);
  graph.remove_node(id);
  matmul.inputs = {matmul.inputs[1], matmul.inputs[0]};
  matmul.outputs = graph.node(transpose).outputs;
  graph.replace_node(transpose, matmul);
  return rewrite_as_gemm(graph, transpose, matmul.inputs, matmul.attributes);
}

}  // namespace

bool fold_transposes(Graph& graph, const PlanOptions& options) {
  // The cube's kernels convert each factor to blocks in any case.
  if (!options.training || options.target == Target::cube) return false;
  const bool changed = sweep(graph, [&](NodeId id) {
    if (!is_matrix_product(graph, id)) return false;
    const bool left = fold_factor(graph, id, 0), right = fold_factor(graph, id, 1);
    return fold_result(graph, id) || left || right;
  });
  if (changed) remove_dead_nodes(graph);
  return changed;
}

}  // namespace actorflow
