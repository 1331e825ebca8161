#include "engine/cluster/model_config.hpp"

#include <strings.h>

#include <algorithm>
#include <array>

#include "engine/check.hpp"
#include "engine/cluster/figures.hpp"
#include "engine/files/file.hpp"

namespace actorflow {
namespace {

using figures::Json;

constexpr auto model_types = std::to_array<std::string_view>(
    {"llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "gpt2"});
constexpr double most_layers = 4096, largest_size = 1 << 24;

// A key that is null counts as left out, and then has the default that the transformers library gives it.
class Config {
 public:
  explicit Config(Json root) : root_(std::move(root)) {}

  bool has(const std::string& key) const { return !root_.value(key, Json()).is_null(); }
  bool is_null(const std::string& key) const { return root_.contains(key) && !has(key); }

  double number(const std::string& key, figures::Range range, std::optional<double> fallback = {}) const {
    check(has(key) || fallback, "{} is missing", key);
    if (!has(key)) return *fallback;
    double value = 0;
    const figures::Figure figure{key, &value, range};
    figure.read(root_[key]);
    figure.validate();
    return value;
  }

  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}, double least = 1,
               double most = largest_size) const {
    return static_cast<int64_t>(number(key, {least, most, true}, fallback));
  }

  bool flag(const std::string& key, bool fallback = false) const {
    return has(key) ? figures::read_flag(key, root_[key]) : fallback;
  }

  std::string text(const std::string& key) const {
    check(has(key), "{} is missing", key);
    return figures::read_text(key, root_[key]);
  }

  Json list(const std::string& key) const {
    if (!has(key)) return Json::array();
    check(root_[key].is_array(), "{} is {}, but must be a list", key, figures::text_of(root_[key]));
    return root_[key];
  }

 private:
  Json root_;
};

GptSizes read_gpt2(const Config& config, int64_t sequence) {
  check<Unsupported>(!config.flag("add_cross_attention"), "a GPT-2 with cross-attention is not built in");
  const int64_t positions = config.size("n_positions", 1024);
  check(sequence <= positions, "a sequence of {} is longer than its {} n_positions", sequence, positions);
  return {.layers = config.size("n_layer", {}, 1, most_layers),
          .hidden = config.size("n_embd"),
          .heads = config.size("n_head"),
          .sequence = sequence > 0 ? sequence : positions,
          .vocabulary = config.size("vocab_size", 50257),
          .dropout = config.number("resid_pdrop", figures::fraction, 0.1),
          .inner = config.size("n_inner", 0),
          .positions = positions,
          .pads_vocabulary = false,
          .ties_head = config.flag("tie_word_embeddings", true)};
}

void read_windows(const Config& config, const std::string& type, LlamaSizes& sizes) {
  const bool is_qwen = type.starts_with("qwen");
  if (type == "llama" || config.is_null("sliding_window") || !config.flag("use_sliding_window", !is_qwen))
    return;
  sizes.window = config.size("sliding_window", type == "mixtral" ? 0 : 4096);
  const Json kinds = config.list("layer_types");
  const int64_t first = is_qwen && type != "qwen3_moe" ? config.size("max_window_layers", 28, 0) : 0;
  for (int64_t layer = 0; sizes.window > 0 && sizes.window < sizes.sequence && layer < sizes.layers;
       ++layer) {
    if (layer < std::ssize(kinds) ? kinds[layer] == "sliding_attention" : layer >= first)
      sizes.windowed_layers.insert(layer);
  }
}

void read_experts(const Config& config, const std::string& type, LlamaSizes& sizes) {
  const bool is_mixtral = type == "mixtral";
  if (!is_mixtral && !type.ends_with("_moe")) return;
  LlamaSizes::Experts& experts = sizes.experts;
  experts.count =
      config.size(is_mixtral || config.has("num_local_experts") ? "num_local_experts" : "num_experts");
  experts.active = config.size("num_experts_per_tok", {}, 1, static_cast<double>(experts.count));
  experts.inner = is_mixtral ? sizes.inner : config.size("moe_intermediate_size");
  if (type == "qwen2_moe") experts.shared_inner = config.size("shared_expert_intermediate_size", {}, 0);
  const Json dense = config.list("mlp_only_layers");
  const int64_t step = config.size("decoder_sparse_step", 1);
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    if ((layer + 1) % step == 0 && std::find(dense.begin(), dense.end(), layer) == dense.end())
      experts.layers.insert(layer);
  }
}

LlamaSizes read_llama(const Config& config, const std::string& type, int64_t sequence) {
  LlamaSizes sizes{.layers = config.size("num_hidden_layers", {}, 1, most_layers),
                   .hidden = config.size("hidden_size"),
                   .inner = config.size("intermediate_size"),
                   .vocabulary = config.size("vocab_size"),
                   .sequence = sequence > 0 ? sequence : config.size("max_position_embeddings"),
                   .heads = config.size("num_attention_heads")};
  // The other families' defaults are those of one model, and no rule.
  const bool has_own_keys = type == "llama" || config.is_null("num_key_value_heads");
  sizes.key_heads =
      config.size("num_key_value_heads", has_own_keys ? std::optional(sizes.heads) : std::nullopt);
  check(sizes.heads % sizes.key_heads == 0, "{} attention heads cannot share {} key and value heads",
        sizes.heads, sizes.key_heads);
  sizes.head_size = config.size("head_dim", type == "qwen3" ? 128 : sizes.hidden / sizes.heads);
  check(sizes.head_size > 0 && sizes.head_size % 2 == 0,
        "a head has {} features, which rotary positions cannot pair", sizes.head_size);
  const bool is_qwen2 = type.starts_with("qwen2");
  sizes.has_output_bias = !is_qwen2 && config.flag("attention_bias");
  sizes.has_qkv_bias = is_qwen2 ? config.flag("qkv_bias", true) : sizes.has_output_bias;
  sizes.has_mlp_bias = config.flag("mlp_bias");
  sizes.normalises_heads = type.starts_with("qwen3");
  sizes.ties_head = config.flag("tie_word_embeddings");
  read_windows(config, type, sizes);
  read_experts(config, type, sizes);
  return sizes;
}

}  // namespace

Graph graph_of(ModelSizes sizes, int64_t layers, int tensor_parts) {
  std::visit([&](auto& own) { own.layers = layers; }, sizes);
  const auto* llama = std::get_if<LlamaSizes>(&sizes);
  return llama != nullptr ? llama_graph(*llama) : gpt_graph(std::get<GptSizes>(sizes), tensor_parts);
}

bool has_equal_layers(const ModelSizes& sizes) {
  const auto* llama = std::get_if<LlamaSizes>(&sizes);
  const auto is_all_or_none = [&](const std::set<int64_t>& some) {
    return some.empty() || std::ssize(some) == llama->layers;
  };
  return llama == nullptr ||
         (is_all_or_none(llama->windowed_layers) && is_all_or_none(llama->experts.layers));
}

bool is_model_config(const std::filesystem::path& path) {
  std::error_code unreadable;
  return strcasecmp(path.extension().c_str(), ".json") == 0 ||
         std::filesystem::is_directory(path, unreadable);
}

ModelSizes parse_model_config(std::string_view json, int64_t sequence) {
  check(sequence >= 0 && static_cast<double>(sequence) <= largest_size, "a sequence cannot have {} tokens",
        sequence);
  const Config config(figures::parse_object(json));
  const std::string type = config.text("model_type");
  Json classes = config.list("architectures");
  const auto is_language_model = [](const Json& name) {
    const std::string text = figures::read_text("an architecture", name);
    return text.ends_with("ForCausalLM") || text.ends_with("LMHeadModel");
  };
  check<Unsupported>(std::ranges::count(model_types, type) != 0 &&
                         std::all_of(classes.begin(), classes.end(), is_language_model),
                     "the architecture '{}'{} is not built in, which only the causal language models of {} "
                     "are. Build the module on "
                     "PyTorch's meta device, export it with actorflow.from_torch, and simulate that file",
                     type, classes.empty() ? "" : ' ' + figures::text_of(classes),
                     fmt::join(model_types, ", "));
  if (type == "gpt2") return read_gpt2(config, sequence);
  return read_llama(config, type, sequence);
}

ModelSizes read_model_config(const std::filesystem::path& path, int64_t sequence) {
  const std::filesystem::path file = std::filesystem::is_directory(path) ? path / "config.json" : path;
  const std::string text = read_whole_file(file);
  return in_context([&] { return fmt::format("model '{}'", file.string()); },
                    [&] { return parse_model_config(text, sequence); });
}

}  // namespace actorflow
