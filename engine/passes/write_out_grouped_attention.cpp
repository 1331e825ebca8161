#include "engine/ops/attention_geometry.hpp"
#include "engine/ops/expansions/vocabulary.hpp"
#include "engine/passes/decoder_passes.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

using namespace expansions;

// What the expansion of a GroupQueryAttention leaves, if that has no bias and no cap.
bool is_grouped(const Graph& graph, const Node& node) {
  if (node.op != "Attention" || node.outputs.size() != 1) return false;
  const Attributes& attributes = node.attributes;
  const NodeId append = producer_if(graph, node.inputs[attention::key], "AppendToCache");
  const Facts& queries = graph.value(node.inputs[attention::query]).facts;
  return append != absent && graph.node(append).inputs[1] == input_at(node, attention::key_counts) &&
         input_at(node, attention::mask) == absent && attributes.flag("is_causal") &&
         attributes.has("scale") && attributes.real("softcap", 0) == 0 && queries.has_rank(3) &&
         queries.dims->back().is_fixed();
}

// The queries that share a head of keys become more rows of one head, so no key is repeated in memory.
bool write_out(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  Composer c(graph, node.name);
  const auto input = [&](attention::Input port) { return c.symbol(node.inputs[port]); };
  const Symbol queries = input(attention::query), keys = input(attention::key),
               length = axis_size(queries, 1);
  const int64_t heads = node.attributes.integer("q_num_heads"),
                key_heads = node.attributes.integer("kv_num_heads");
  const int64_t group = heads / key_heads, size = fixed_size(queries, 2) / heads;
  const int64_t back = node.attributes.integer("left_window_size", -1);
  const Symbol positions = unsqueezed(input(attention::key_counts) - length, {1}) + count_up(length);
  const Symbol grouped = transposed(reshaped(queries, {0, 0, key_heads, group * size}), {0, 2, 1, 3});
  const Symbol mask =
      c.op("CausalMask", {positions, c.op("Shape", {keys}, {{"start", 2}, {"end", 3}})},
           {{"to", onnx_code(keys.dtype())}, {"repeats", group}, {"window", back == -1 ? back : back + 1}});
  const Symbol products =
      applied("MatMul", reshaped(grouped, {0, 0, -1, size}), transposed(keys, {0, 1, 3, 2}));
  const Symbol weights = applied("Softmax", products * node.attributes.real("scale") + mask);
  const Symbol attended = applied("MatMul", weights, input(attention::value));
  const Symbol by_token = transposed(reshaped(attended, {0, 0, -1, group * size}), {0, 2, 1, 3});
  return rewrite(graph, id, "Reshape", {by_token.id, c.shape_of(queries).id});
}

}  // namespace

bool write_out_grouped_attention(Graph& graph, const PlanOptions& options) {
  if (options.target == Target::cpu) return false;
  return sweep(graph, [&](NodeId id) { return is_grouped(graph, graph.node(id)) && write_out(graph, id); });
}

}  // namespace actorflow
