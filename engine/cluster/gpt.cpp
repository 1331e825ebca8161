#include "engine/cluster/gpt.hpp"

#include <array>
#include <charconv>
#include <numeric>
#include <ranges>

#include "engine/cluster/model_part.hpp"
#include "engine/named.hpp"
#include "engine/train/stages.hpp"

namespace actorflow {
namespace {

constexpr int64_t vocabulary_multiple = 128;
constexpr int64_t max_layers = 4096, max_size = 1 << 24;
// Hides a score from the softmax, and still fits a float16.
constexpr double hidden_score = -10000;

template <class Number>
Number number_in(std::string_view text, std::string_view key) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  check(error == std::errc() && end == text.end(), "{} is '{}', which is not a {}", key, text,
        std::integral<Number> ? "whole number" : "number");
  return number;
}

constexpr auto keys =
    std::to_array<std::string_view>({"layers", "hidden", "heads", "seq", "vocab", "dropout"});
constexpr std::array counts{&GptSizes::layers, &GptSizes::hidden, &GptSizes::heads, &GptSizes::sequence,
                            &GptSizes::vocabulary};

void validate(const GptSizes& sizes) {
  for (size_t key = 0; key < counts.size(); ++key) {
    const int64_t count = sizes.*counts[key], most = counts[key] == &GptSizes::layers ? max_layers : max_size;
    check(count >= 1 && count <= most, "it needs {}=N, with N from 1 to {}", keys[key], most);
  }
  check(sizes.hidden % sizes.heads == 0, "hidden={} cannot be divided among {} heads", sizes.hidden,
        sizes.heads);
  check(sizes.dropout >= 0 && sizes.dropout < 1, "dropout={} is not in [0, 1)", sizes.dropout);
}

class GptPart : public ModelPart {
 public:
  GptPart(Graph& graph, const GptSizes& sizes, const std::string& scope)
      : ModelPart(graph, scope), sizes_(sizes) {}

  Symbol normalised(Symbol x) {
    return op("LayerNormalization",
              {x, weight("norm.scale", {sizes_.hidden}), weight("norm.bias", {sizes_.hidden})});
  }

  Symbol dropout(Symbol x) {
    if (sizes_.dropout == 0) return x;
    return op("Dropout", {x, scalar(sizes_.dropout, DType::float32), constant(Tensor::scalar(true))});
  }

  // To be added to the scores, so that no token sees a later one.
  Symbol causal_mask() {
    std::vector<int32_t> positions(sizes_.sequence);
    std::iota(positions.begin(), positions.end(), 0);
    const Tensor row = Tensor::list(positions);
    const Symbol is_later = op("Greater", {constant(row), constant(row.reshaped({sizes_.sequence, 1}))});
    return op("Where", {is_later, scalar(hidden_score, DType::float32), scalar(0, DType::float32)});
  }

  // Each head's queries, keys and values lie side by side in the merged matmul.
  Symbol attention(Symbol x, Symbol mask) {
    const int64_t width = sizes_.hidden / sizes_.heads;
    const Symbol merged =
        op("Reshape", {linear("qkv", x, 3 * sizes_.hidden), integers({0, 0, -1, 3 * width})});
    const auto qkv = op_with_outputs(3, "Split", {merged}, {{"axis", 3}, {"num_outputs", 3}});
    const Symbol scores = op("MatMul", {transposed(qkv[0], {0, 2, 1, 3}), transposed(qkv[1], {0, 2, 3, 1})});
    const Symbol weights = dropout(op("Softmax", {scores * (1 / std::sqrt(width)) + mask}));
    const Symbol heads = op("MatMul", {weights, transposed(qkv[2], {0, 2, 1, 3})});
    return linear("output", op("Reshape", {transposed(heads, {0, 2, 1, 3}), integers({0, 0, -1})}),
                  sizes_.hidden);
  }

  Symbol mlp(Symbol x) {
    const Symbol wide = op("Gelu", {linear("up", x, sizes_.inner > 0 ? sizes_.inner : 4 * sizes_.hidden)},
                           {{"approximate", "tanh"}});
    return linear("down", wide, sizes_.hidden);
  }

 private:
  const GptSizes& sizes_;
};

ValueId add_layer(Graph& graph, const GptSizes& sizes, int64_t index, ValueId input, Symbol mask) {
  GptPart first(graph, sizes, fmt::format("layers.{}.attention", index));
  GptPart second(graph, sizes, fmt::format("layers.{}.mlp", index));
  const Symbol x = first.symbol(input);
  const Symbol y = second.symbol((x + first.dropout(first.attention(first.normalised(x), mask))).id);
  return (y + second.dropout(second.mlp(second.normalised(y)))).id;
}

}  // namespace

GptSizes GptSizes::parse(std::string_view description, int64_t sequence) {
  return in_context(
      [&] { return fmt::format("the model '{}'", description); },
      [&] {
        check(is_described_by(description), "it does not start with 'gpt:'");
        GptSizes sizes;
        std::set<size_t> given;
        for (const auto piece : description.substr(description.find(':') + 1) | std::views::split(',')) {
          const std::string_view setting(piece.begin(), piece.end());
          const size_t equals = setting.find('=');
          check(equals != std::string_view::npos, "'{}' is not of the form key=value", setting);
          const auto key = enum_named<size_t>("the key", keys, setting.substr(0, equals));
          check(given.insert(key).second, "{} is given twice", keys[key]);
          const std::string_view value = setting.substr(equals + 1);
          if (key < counts.size()) {
            sizes.*counts[key] = number_in<int64_t>(value, keys[key]);
          } else {
            sizes.dropout = number_in<double>(value, keys[key]);
          }
        }
        if (sequence > 0) sizes.sequence = sequence;
        validate(sizes);
        return sizes;
      });
}

Graph gpt_graph(const GptSizes& sizes, int tensor_parts) {
  validate(sizes);
  check(tensor_parts >= 1, "a model cannot be split into {} parts", tensor_parts);
  Graph graph;
  graph.name = "gpt";
  graph.metadata[even_stages_key] = "true";
  GptPart embedding(graph, sizes, "embedding");
  const Symbol tokens =
      embedding.symbol(graph.add_input("tokens", {DType::int64, Dims{open_size(0), sizes.sequence}}));
  const Shape table{
      round_up(sizes.vocabulary, sizes.pads_vocabulary ? vocabulary_multiple * tensor_parts : 1),
      sizes.hidden};
  const Symbol words = embedding.weight("words", table);
  const Symbol looked_up = embedding.op("Gather", {words, tokens});
  Symbol positions = embedding.weight("positions", {std::max(sizes.positions, sizes.sequence), sizes.hidden});
  if (sizes.positions > sizes.sequence)
    positions =
        embedding.op("Slice", {positions, embedding.integers({0}), embedding.integers({sizes.sequence})});
  ValueId x = embedding.dropout(looked_up + positions).id;

  GptPart masking(graph, sizes, "mask");
  const Symbol mask = masking.causal_mask();
  for (int64_t layer = 0; layer < sizes.layers; ++layer) x = add_layer(graph, sizes, layer, x, mask);

  GptPart head(graph, sizes, "head");
  graph.add_output(
      "logits",
      head.op("MatMul", {head.normalised(head.symbol(x)),
                         head.transposed(sizes.ties_head ? words : head.weight("weight", table), {1, 0})})
          .id);
  return graph;
}

}  // namespace actorflow
