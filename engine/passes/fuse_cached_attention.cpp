#include <algorithm>
#include <limits>

#include "engine/ops/attention_geometry.hpp"
#include "engine/ops/cached_attention.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/passes/decoder_passes.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/passes/rotated_halves.hpp"

namespace actorflow {
namespace {

// Matches backward from an Attention: its cache, its rotary embedding, and the Split of a
// GroupQueryAttention.
class Fusion {
 public:
  Fusion(Graph& graph, NodeId id)
      : graph_(graph),
        attention_(graph.node(id)),
        head_{attention_.name, cached_attention::op, attention_.inputs, {}, attention_.attributes},
        members_{id} {
    head_.inputs.resize(3);
  }

  /// `additive` gives a mask as numbers to add to the scores.
  bool fuse_if_matched(const std::function<ValueId(ValueId)>& additive) {
    if (!is_plain()) return false;
    const bool has_own_past = input(attention::past_key) != absent;
    if (!(has_own_past ? take_own_past() : take_appends())) return false;
    if (has_own_past) take_rotated_halves();
    if (!has_own_past && take_rotations()) take_split();
    if (const ValueId mask = input(attention::mask); mask != absent) {
      add_input("mask", additive(mask));
      graph_.set_input({members_[0], attention::mask}, head_.inputs.back());
    }
    std::ranges::reverse(members_);
    head_.attributes.set("has_shape_rule", 1);
    const NodeId fused = fuse(graph_, members_, head_);
    const auto& outputs = graph_.node(fused).outputs;
    for (const auto& [name, value] : {std::pair("attended", attention_.outputs[0]),
                                      {"present_keys", present_keys_},
                                      {"present_values", present_values_}}) {
      if (const auto found = std::ranges::find(outputs, value); found != outputs.end())
        graph_.attributes(fused).set(name, int64_t{found - outputs.begin()});
    }
    return true;
  }

 private:
  ValueId input(size_t port) const { return input_at(attention_, port); }
  ValueId output(size_t port) const {
    return port < attention_.outputs.size() ? attention_.outputs[port] : absent;
  }
  const Facts& facts(ValueId value) const { return graph_.value(value).facts; }

  bool is_plain() const {
    const DType dtype = facts(input(attention::query)).dtype;
    const ValueId mask = input(attention::mask);
    return (dtype == DType::float32 || dtypes::halves.contains(dtype)) &&
           facts(input(attention::value)).dtype == dtype &&
           (mask == absent || facts(mask).dtype == dtype || facts(mask).dtype == DType::boolean) &&
           output(attention::attended) != absent && output(attention::scores) == absent &&
           attention_.attributes.integer("softmax_precision", 0) != onnx_code(DType::float64);
  }

  void add_input(std::string_view role, ValueId value) {
    if (value == absent) return;
    head_.attributes.set(role, std::ssize(head_.inputs));
    head_.inputs.push_back(value);
  }

  bool take_own_past() {
    const auto& dims = facts(input(attention::query)).dims;
    if (input(attention::key_counts) != absent || !dims ||
        !std::ranges::all_of(head_.inputs, [&](ValueId id) { return facts(id).has_rank(dims->size()); }))
      return false;
    add_input("past_keys", input(attention::past_key));
    add_input("past_values", input(attention::past_value));
    present_keys_ = output(attention::present_key);
    present_values_ = output(attention::present_value);
    return true;
  }

  // The producer of an input so far, if nothing else in the graph depends on it.
  const Node* private_producer(size_t port, std::string_view op) const {
    const NodeId id = producer_if(graph_, head_.inputs[port], op);
    const auto is_inner = [&](Use use) { return use.node != graph_.output_node(); };
    const auto& uses = graph_.value(head_.inputs[port]).uses;
    return id != absent &&
                   (op == "AppendToCache" ? std::ranges::count_if(uses, is_inner) : std::ssize(uses)) == 1
               ? &graph_.node(id)
               : nullptr;
  }

  // Makes the producer of an input a member, and takes its first input in that place.
  void take_producer(size_t port) {
    const NodeId id = graph_.value(head_.inputs[port]).producer;
    if (std::ranges::count(members_, id) == 0) members_.push_back(id);
    head_.inputs[port] = graph_.node(id).inputs[0];
  }

  bool has_heads(const Node& node, std::string_view count) const {
    return facts(node.inputs[0]).has_rank(3) &&
           node.attributes.integer("num_heads", 0) == attention_.attributes.integer(count, -1);
  }

  bool take_appends() {
    const Node *keys = private_producer(attention::key, "AppendToCache"),
               *values = private_producer(attention::value, "AppendToCache");
    if (keys == nullptr || values == nullptr || !has_heads(*keys, "kv_num_heads") ||
        !has_heads(*values, "kv_num_heads") || !facts(input(attention::query)).has_rank(3) ||
        keys->inputs[1] != input(attention::key_counts) || values->inputs[1] != keys->inputs[1] ||
        values->inputs[2] != keys->inputs[2] ||
        (input_at(*keys, 3) == absent) != (input_at(*values, 3) == absent) ||
        output(attention::present_key) != absent || output(attention::present_value) != absent)
      return false;
    add_input("ends", keys->inputs[1]);
    add_input("total", keys->inputs[2]);
    add_input("past_keys", input_at(*keys, 3));
    add_input("past_values", input_at(*values, 3));
    present_keys_ = input(attention::key);
    present_values_ = input(attention::value);
    take_producer(attention::key);
    take_producer(attention::value);
    return true;
  }

  // Returns false where a rotary embedding stays outside.
  bool take_rotations() {
    const Node *queries = private_producer(attention::query, "RotaryEmbedding"),
               *keys = private_producer(attention::key, "RotaryEmbedding");
    if (queries == nullptr || keys == nullptr) return queries == keys;
    const auto agree = [&](std::string_view name) {
      return queries->attributes.integer(name, 0) == keys->attributes.integer(name, 0);
    };
    if (!has_heads(*queries, "q_num_heads") || !has_heads(*keys, "kv_num_heads") ||
        input_at(*keys, 3) == absent ||
        !std::equal(keys->inputs.begin() + 1, keys->inputs.end(), queries->inputs.begin() + 1,
                    queries->inputs.end()) ||
        !agree("interleaved") || !agree("rotary_embedding_dim") ||
        !keys->attributes.flag("rotary_embedding_dim"))
      return false;
    for (const char* name : {"interleaved", "rotary_embedding_dim"})
      head_.attributes.set(name, keys->attributes.integer(name, 0));
    for (size_t port = 1; const char* role : {"cosines", "sines", "positions"})
      add_input(role, keys->inputs[port++]);
    take_producer(attention::query);
    take_producer(attention::key);
    return true;
  }

  void take_rotated_halves() {
    const auto queries = rotated_halves(graph_, input(attention::query)),
               keys = rotated_halves(graph_, input(attention::key));
    if (!queries || !keys || queries->cosines != keys->cosines || queries->sines != keys->sines) return;
    add_input("cosines", keys->cosines);
    add_input("sines", keys->sines);
    head_.inputs[attention::query] = queries->x;
    head_.inputs[attention::key] = keys->x;
    for (const auto* rotation : {&*queries, &*keys})
      members_.insert(members_.end(), rotation->members.begin(), rotation->members.end());
  }

  void take_split() {
    const Node* split = private_producer(attention::query, "Split");
    if (split == nullptr || !std::ranges::equal(split->outputs, std::span(head_.inputs).first(3)) ||
        private_producer(attention::key, "Split") == nullptr ||
        private_producer(attention::value, "Split") == nullptr ||
        resolve_axis(split->attributes.integer("axis", 0), 3) != 2)
      return;
    const auto width = [&](size_t port) { return facts(head_.inputs[port]).dims->back(); };
    const int64_t heads = attention_.attributes.integer("q_num_heads"),
                  key_heads = attention_.attributes.integer("kv_num_heads");
    if (!width(0).is_fixed() || width(1) != width(2) || width(0) * key_heads != width(1) * heads) return;
    head_.attributes.set("is_merged", 1);
    for (size_t port = 0; port < 3; ++port) take_producer(port);
  }

  Graph& graph_;
  const Node attention_;
  Node head_;
  /// From the last to the first.
  std::vector<NodeId> members_;
  ValueId present_keys_ = absent, present_values_ = absent;
};

}  // namespace

bool fuse_cached_attention(Graph& graph, const PlanOptions& options) {
  if (options.training || options.target != Target::cpu) return false;
  // The layers of a model share their mask.
  std::map<std::pair<ValueId, DType>, ValueId> addends;
  return sweep(graph, [&](NodeId id) {
    if (graph.node(id).op != "Attention") return false;
    return Fusion(graph, id).fuse_if_matched([&](ValueId mask) {
      if (graph.value(mask).facts.dtype != DType::boolean) return mask;
      const DType dtype = graph.value(graph.node(id).inputs[0]).facts.dtype;
      const auto [entry, is_new] = addends.try_emplace({mask, dtype});
      if (is_new) {
        Composer c(graph, graph.node(id).name);
        entry->second = applied("Where", c.symbol(mask), c.scalar(0, dtype),
                                c.scalar(-std::numeric_limits<double>::infinity(), dtype))
                            .id;
      }
      return entry->second;
    });
  });
}

}  // namespace actorflow
