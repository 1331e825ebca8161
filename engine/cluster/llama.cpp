#include "engine/cluster/llama.hpp"

#include <cmath>

#include "engine/cluster/model_part.hpp"
#include "engine/train/stages.hpp"

namespace actorflow {
namespace {

struct Angles {
  Symbol cosines, sines;
};

class LlamaPart : public ModelPart {
 public:
  LlamaPart(Graph& graph, const LlamaSizes& sizes, const std::string& scope)
      : ModelPart(graph, scope), sizes_(sizes) {}

  Symbol normalised(const std::string& name, Symbol x) {
    return op("RMSNormalization", {x, weight(name + ".weight", {x.dims().back().size()})});
  }

  // The frequencies change no time, so they are the usual ones whatever the model says.
  Angles angles(Symbol positions) {
    constexpr float base = 10000;
    std::vector<float> frequencies(sizes_.head_size / 2);
    for (size_t pair = 0; pair < frequencies.size(); ++pair)
      frequencies[pair] = std::pow(base, -static_cast<float>(pair) / static_cast<float>(frequencies.size()));
    const Symbol turns = op("Unsqueeze", {cast(positions, DType::float32), integers({2})}) *
                         constant(Tensor::list(frequencies));
    return {op("Cos", {turns}), op("Sin", {turns})};
  }

  Symbol attention(Symbol x, const Angles& angles, bool has_window) {
    const Symbol queries = turned("q", x, sizes_.heads, angles),
                 keys = turned("k", x, sizes_.key_heads, angles);
    const Symbol values = linear("v_proj", x, sizes_.key_heads * sizes_.head_size, sizes_.has_qkv_bias);
    Attributes attributes{
        {"is_causal", 1}, {"q_num_heads", sizes_.heads}, {"kv_num_heads", sizes_.key_heads}};
    if (has_window) attributes.set("left_window_size", sizes_.window - 1);
    return linear("o_proj", op("Attention", {queries, keys, values}, std::move(attributes)), sizes_.hidden,
                  sizes_.has_output_bias);
  }

  Symbol mlp(const std::string& prefix, Symbol x, int64_t inner) {
    const Symbol gate = op("Swish", {linear(prefix + "gate_proj", x, inner, sizes_.has_mlp_bias)});
    return linear(prefix + "down_proj", gate * linear(prefix + "up_proj", x, inner, sizes_.has_mlp_bias),
                  sizes_.hidden, sizes_.has_mlp_bias);
  }

  // Each token becomes one row for each of the experts that it chose.
  Symbol mixture(Symbol x) {
    const LlamaSizes::Experts& experts = sizes_.experts;
    const Symbol tokens = op("Reshape", {x, integers({-1, sizes_.hidden})});
    const Symbol scores = op("Softmax", {linear("gate", tokens, experts.count, false)});
    const auto best = op_with_outputs(2, "TopK", {scores, integers({experts.active})});
    const Symbol choices = op("Reshape", {best[1], integers({-1})});
    const auto apply = [&](const std::string& name, Symbol rows, int64_t outputs) {
      return op("ExpertLinear",
                {rows, weight(name, {experts.count, outputs, rows.dims().back().size()}), choices});
    };
    const Symbol copies =
        op("Expand", {op("Unsqueeze", {tokens, integers({1})}), integers({1, experts.active, 1})});
    const Symbol rows = op("Reshape", {copies, integers({-1, sizes_.hidden})});
    const Symbol gate = op("Swish", {apply("experts.gate_proj", rows, experts.inner)});
    const Symbol wide = gate * apply("experts.up_proj", rows, experts.inner);
    const Symbol results = op("Reshape", {apply("experts.down_proj", wide, sizes_.hidden),
                                          integers({-1, experts.active, sizes_.hidden})});
    const Symbol shares = op("Unsqueeze", {best[0] / sum(best[0], {1}, true), integers({2})});
    const Symbol mixed =
        op("Reshape", {sum(results * shares, {1}), integers({-1, sizes_.sequence, sizes_.hidden})});
    if (experts.shared_inner == 0) return mixed;
    const Symbol shared = mlp("shared_expert.", x, experts.shared_inner);
    return mixed + shared * op("Sigmoid", {linear("shared_expert_gate", x, 1, false)});
  }

 private:
  Symbol turned(const std::string& name, Symbol x, int64_t heads, const Angles& angles) {
    x = linear(name + "_proj", x, heads * sizes_.head_size, sizes_.has_qkv_bias);
    if (sizes_.normalises_heads) {
      x = normalised(name + "_norm", op("Reshape", {x, integers({0, 0, -1, sizes_.head_size})}));
      x = op("Reshape", {x, integers({0, 0, -1})});
    }
    return op("RotaryEmbedding", {x, angles.cosines, angles.sines}, {{"num_heads", heads}});
  }

  const LlamaSizes& sizes_;
};

ValueId add_layer(Graph& graph, const LlamaSizes& sizes, int64_t index, ValueId input, const Angles& angles) {
  LlamaPart first(graph, sizes, fmt::format("layers.{}.self_attn", index));
  LlamaPart second(graph, sizes, fmt::format("layers.{}.mlp", index));
  const Symbol x = first.symbol(input);
  const Symbol attended =
      first.attention(first.normalised("norm", x), angles, sizes.windowed_layers.contains(index));
  const Symbol y = second.symbol((x + attended).id), normal = second.normalised("norm", y);
  return (y + (sizes.experts.layers.contains(index) ? second.mixture(normal)
                                                    : second.mlp("", normal, sizes.inner)))
      .id;
}

}  // namespace

Graph llama_graph(const LlamaSizes& sizes) {
  Graph graph;
  graph.name = "llama";
  graph.metadata[even_stages_key] = "true";
  const Facts ids{DType::int64, Dims{open_size(0), sizes.sequence}};
  const Shape table{sizes.vocabulary, sizes.hidden};
  LlamaPart embedding(graph, sizes, "embed_tokens");
  const Symbol tokens = embedding.symbol(graph.add_input("input_ids", ids));
  const Symbol words = embedding.weight("weight", table);
  ValueId x = embedding.op("Gather", {words, tokens}).id;

  LlamaPart rotary(graph, sizes, "rotary_emb");
  const Angles angles = rotary.angles(rotary.symbol(graph.add_input("position_ids", ids)));
  for (int64_t layer = 0; layer < sizes.layers; ++layer) x = add_layer(graph, sizes, layer, x, angles);

  LlamaPart head(graph, sizes, "lm_head");
  const Symbol normal = head.normalised("norm", head.symbol(x));
  const Symbol weights = sizes.ties_head ? words : head.weight("weight", table);
  graph.add_output("logits", head.op("MatMul", {normal, head.transposed(weights, {1, 0})}).id);
  return graph;
}

}  // namespace actorflow
