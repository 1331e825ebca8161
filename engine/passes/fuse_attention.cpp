#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "engine/passes/grouping.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/passes/training_passes.hpp"

namespace actorflow {
namespace {

// Softmax(q k * scale + mask) v, matched outward from the softmax. `k` arrives transposed. In training the
// mask may also be the condition of a Where that fills in scores.
class Attention {
 public:
  Attention(Graph& graph, NodeId softmax, bool trains)
      : graph_(graph), trains_(trains), softmax_(softmax), members_{softmax} {}

  bool fuse_if_matched() {
    const Node& softmax = graph_.node(softmax_);
    const auto& dims = graph_.value(softmax.inputs[0]).facts.dims;
    if (!dims || (dims->size() != 3 && dims->size() != 4)) return false;
    if (resolve_axis(softmax.attributes.integer("axis", softmax.opset < 13 ? 1 : -1), dims->size()) !=
        dims->size() - 1)
      return false;
    if (trains_) attributes_.set("trains", 1);
    if (!match_scores(softmax.inputs[0])) return false;
    std::ranges::reverse(members_);

    const ValueId weights = skip_dropout(skip_nan_guard(softmax.outputs[0]));
    const NodeId product = sole_user_if(graph_, weights, "MatMul");
    if (product == absent || graph_.node(product).inputs[0] != weights) return false;
    members_.push_back(product);
    std::vector inputs{queries_, keys_, graph_.node(product).inputs[1]};
    if (!std::ranges::all_of(inputs,
                             [&](ValueId id) { return graph_.value(id).facts.has_rank(dims->size()); }))
      return false;
    if (mask_ != absent) inputs.push_back(mask_);
    // The backward kernel gives each port its own gradient, and a body reads a tensor through one port only.
    if (trains_ && std::set(inputs.begin(), inputs.end()).size() != inputs.size()) return false;
    attributes_.set("scale", scale_);
    attributes_.set("masked", int64_t{mask_ != absent});
    fuse(graph_, members_, {softmax.name, "FusedAttention", inputs, {}, attributes_});
    return true;
  }

 private:
  NodeId private_producer(ValueId value, std::string_view op) const {
    return graph_.value(value).uses.size() == 1 ? producer_if(graph_, value, op) : absent;
  }

  // Returns what is scaled, if `value` is a scalar multiple.
  ValueId skip_scaling(ValueId value) {
    for (const auto& [op, port] : {std::pair("Mul", 1), {"Mul", 0}, {"Div", 1}}) {
      const NodeId id = private_producer(value, op);
      const auto factor = id == absent ? std::nullopt : scalar_of(graph_, graph_.node(id).inputs[port]);
      // Zero and infinity give other NaNs before a matmul than after it.
      if (!factor || !std::isnormal(*factor)) continue;
      scale_ *= graph_.node(id).op == "Mul" ? *factor : 1 / *factor;
      members_.push_back(id);
      return graph_.node(id).inputs[1 - port];
    }
    return value;
  }

  bool match_matmul(ValueId scores) {
    const NodeId product = private_producer(skip_scaling(scores), "MatMul");
    if (product == absent) return false;
    members_.push_back(product);
    queries_ = skip_scaling(graph_.node(product).inputs[0]);
    keys_ = skip_scaling(graph_.node(product).inputs[1]);
    return true;
  }

  // Adding a mask cannot stand in for this: only a Where stops the NaNs of a hidden score, and of its
  // gradient.
  bool match_filled_matmul(NodeId where) {
    const auto& inputs = graph_.node(where).inputs;
    const bool fills_if = scalar_of(graph_, inputs[1]).has_value();
    const auto filler = scalar_of(graph_, inputs[fills_if ? 1 : 2]);
    if (!filler) return false;
    members_.push_back(where);
    mask_ = inputs[0];
    attributes_.set("fills_if", int64_t{fills_if});
    attributes_.set("filler", *filler);
    return match_matmul(inputs[fills_if ? 2 : 1]);
  }

  bool match_scores(ValueId scores) {
    if (const NodeId where = private_producer(scores, "Where"); trains_ && where != absent)
      return match_filled_matmul(where);
    const NodeId add = private_producer(scores, "Add");
    if (add == absent) return match_matmul(scores);
    return std::ranges::any_of(graph_.node(add).inputs, [&](ValueId product) {
      members_ = {softmax_, add};
      scale_ = 1;
      mask_ = other_input(graph_.node(add), product);
      return match_matmul(product);
    });
  }

  // PyTorch writes Where(IsNaN(w), 0, w) for rows that are masked out entirely.
  ValueId skip_nan_guard(ValueId weights) {
    const auto& uses = graph_.value(weights).uses;
    if (uses.size() != 2) return weights;
    for (Use use : uses) {
      const Node& test = graph_.node(use.node);
      const NodeId where = test.op == "IsNaN" && is_rewritable(graph_, use.node)
                               ? sole_user_if(graph_, test.outputs[0], "Where")
                               : absent;
      if (where == absent || graph_.node(where).inputs[2] != weights ||
          scalar_of(graph_, graph_.node(where).inputs[1]) != 0)
        continue;
      members_.insert(members_.end(), {use.node, where});
      attributes_.set("zeroes_nan", 1);
      return graph_.node(where).outputs[0];
    }
    return weights;
  }

  ValueId skip_dropout(ValueId weights) {
    const NodeId id = sole_user_if(graph_, weights, "Dropout");
    if (id == absent) return weights;
    const Node& dropout = graph_.node(id);
    if (!dropout.attributes.has("batch_axis") || dropout.inputs.size() != 3 || dropout.outputs.size() != 1)
      return weights;
    const double ratio = scalar_of(graph_, dropout.inputs[1]).value_or(1);
    if (!(ratio >= 0 && ratio < 1) || scalar_of(graph_, dropout.inputs[2]) != 1) return weights;
    members_.push_back(id);
    attributes_.set("dropout", dropout.name);
    attributes_.set("ratio", ratio);
    return dropout.outputs[0];
  }

  Graph& graph_;
  bool trains_;
  NodeId softmax_;
  std::vector<NodeId> members_;
  ValueId queries_ = absent, keys_ = absent, mask_ = absent;
  double scale_ = 1;
  Attributes attributes_;
};

bool fuse_all(Graph& graph, bool trains) {
  return sweep(graph, [&](NodeId id) {
    return graph.node(id).op == "Softmax" && Attention(graph, id, trains).fuse_if_matched();
  });
}

}  // namespace

bool fuse_attention(Graph& graph) { return fuse_all(graph, false); }

bool group_attention(Graph& graph, const PlanOptions& options) {
  return options.training && options.target == Target::cpu && fuse_all(graph, true);
}

}  // namespace actorflow
