#include "engine/train/coupled_batch.hpp"

#include <algorithm>

#include "engine/error.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/train/sample_axes.hpp"

namespace actorflow {
namespace {

const std::string coupled_key = "actorflow.coupled_ranks";

// What a rank's value of a tensor stands for.
enum class Extent : uint8_t {
  /// It has nothing to do with the batch.
  none,
  /// It follows from the number of the rank's own samples.
  own_size,
  own_samples,
  whole_batch,
};

class Coupler {
 public:
  Coupler(Graph& graph, int ranks) : graph_(graph), ranks_(ranks), axes_(graph) {}

  void run() {
    for (ValueId id : graph_.inputs()) extents_[id] = Extent::own_samples;
    for (NodeId id : graph_.order()) {
      if (id != graph_.input_node() && id != graph_.output_node()) visit(id);
    }
    Composer composer(graph_, "Loss");
    for (int32_t port = 0; port < std::ssize(graph_.outputs()); ++port)
      graph_.set_input({graph_.output_node(), port},
                       weighted(composer.symbol(whole(graph_.outputs()[port])), true).id);
  }

 private:
  void visit(NodeId id) {
    const Node node = graph_.node(id);
    Extent extent = Extent::none;
    for (ValueId input : node.inputs) extent = std::max(extent, extents_[input]);
    if (extent != Extent::whole_batch && operator_of(node).kind == Kind::reads_shape) {
      extent = axes_.changes_with_batch(node.outputs[0]) && extent != Extent::none ? Extent::own_size
                                                                                   : Extent::none;
    } else if (extent != Extent::whole_batch) {
      extent = follow(id, extent);
    } else {
      take_whole_batch(id);
    }
    for (ValueId output : node.outputs) {
      if (output != absent) extents_[output] = extent;
    }
  }

  // For a node none of whose inputs is of the whole batch.
  Extent follow(NodeId id, Extent inputs) {
    const Node& node = graph_.node(id);
    const SampleEffect effect = axes_.follow(node);
    if (effect == SampleEffect::untouched && node.op != "Overwrite") return inputs;
    if (effect != SampleEffect::keeps_apart && (effect != SampleEffect::sums || !adds_up(node))) {
      take_whole_batch(id);
      return Extent::whole_batch;
    }
    // Sizes that shape a tensor stay the rank's own.
    for (int32_t port = 0; port < std::ssize(node.inputs); ++port) {
      if (extents_[node.inputs[port]] == Extent::own_size && reads_as_data(graph_, node, port))
        graph_.set_input({id, port}, whole(node.inputs[port]));
    }
    if (effect == SampleEffect::keeps_apart) return Extent::own_samples;
    add_up_outputs(id);
    return Extent::whole_batch;
  }

  // The ranks' means add up, by their shares, only where every sample has as many entries.
  bool adds_up(const Node& sum) {
    return dtypes::floats.contains(graph_.value(sum.outputs[0]).facts.dtype) &&
           (sum.op != "ReduceMean" || is_in_order(sum.inputs[0]));
  }

  // Whether each sample has equally many neighbouring entries, which do not tell its place in the batch.
  bool is_in_order(ValueId id) {
    const SampleAxis* own = axes_.find(id);
    return extents_[id] == Extent::own_samples && own != nullptr && own->order.runs == Integers{1} &&
           own->index == SampleAxis::none;
  }

  void add_up_outputs(NodeId id) {
    Node node = graph_.node(id);
    const std::vector<ValueId> totals = node.outputs;
    for (ValueId& output : node.outputs)
      output = graph_.add_value(graph_.value(output).name + "/own", graph_.value(output).facts);
    graph_.replace_node(id, node);
    Composer composer(graph_, node.name);
    for (size_t port = 0; port < totals.size(); ++port) {
      if (graph_.value(totals[port]).uses.empty()) continue;
      const Symbol own = weighted(composer.symbol(node.outputs[port]), node.op == "ReduceMean");
      graph_.add_node({node.name + "/AllReduce", "AllReduce", {own.id}, {totals[port]}, across_ranks()});
    }
  }

  // By the rank's share of the batch, or else by whether it has any. Pinned, since a half holds no sum.
  Symbol weighted(Symbol x, bool by_share) {
    Composer& composer = *x.composer;
    if (share_ == absent) share_ = composer.op("BatchShare", {batch(composer)}).id;
    const Symbol share = composer.symbol(share_);
    const Attributes pin =
        x.dtype() == DType::float32 ? Attributes{{"fix_precision", "float32"}} : Attributes();
    return composer.op("Mul", {x, composer.cast(by_share ? share : composer.op("Sign", {share}), x.dtype())},
                       pin);
  }

  // Has the rank's samples on axis 0. Unlike an input, it is small, and no other parallelism splits it.
  Symbol batch(Composer& composer) {
    if (batch_ == absent) {
      const Symbol size = composer.op("Shape", {composer.symbol(graph_.inputs()[0])}, {{"end", 1}});
      batch_ =
          composer
              .op("ConstantOfShape", {composer.op("Concat", {size, composer.integers({1})}, {{"axis", 0}})})
              .id;
    }
    return composer.symbol(batch_);
  }

  Attributes across_ranks() const { return {{"group", "data"}, {"size", ranks_}}; }

  void take_whole_batch(NodeId id) {
    const Node& node = graph_.node(id);
    const bool reads_shape = operator_of(node).kind == Kind::reads_shape;
    for (int32_t port = 0; port < std::ssize(node.inputs); ++port) {
      const ValueId input = node.inputs[port];
      graph_.set_input({id, port}, reads_shape && is_in_order(input) ? placed(input) : whole(input));
    }
    if (operator_of(node).kind == Kind::random || node.op == "BatchNormalization")
      graph_.attributes(id).set("batch_axis", -1);
    refresh_facts(graph_, id);
  }

  ValueId placed(ValueId id) {
    if (const auto made = placed_.find(id); made != placed_.end()) return made->second;
    Composer composer(graph_, graph_.value(id).name);
    const Attributes attributes{{"axis", static_cast<int64_t>(axes_.find(id)->axis)}, {"size", ranks_}};
    return placed_[id] = composer.op("PlaceSamples", {composer.symbol(id), batch(composer)}, attributes).id;
  }

  // A sum of tensors that are zero but for each rank's samples takes shares of any sizes. What cannot be put
  // together so, such as sizes or `arange(batch)`, is computed again.
  ValueId whole(ValueId id) {
    if (extents_[id] == Extent::none || extents_[id] == Extent::whole_batch) return id;
    if (const auto made = wholes_.find(id); made != wholes_.end()) return made->second;
    if (is_in_order(id)) {
      Composer composer(graph_, graph_.value(id).name);
      const Symbol own = composer.symbol(placed(id));
      const DType summed = dtypes::floats.contains(own.dtype())   ? own.dtype()
                           : dtypes::halves.contains(own.dtype()) ? DType::float32
                                                                  : DType::int64;
      return wholes_[id] = composer
                               .cast(composer.op("AllReduce", {composer.cast(own, summed)}, across_ranks()),
                                     own.dtype())
                               .id;
    }
    const Node original = *graph_.producer(id);
    Node copy = original;
    copy.name += "/whole";
    for (size_t port = 0; port < copy.outputs.size(); ++port) {
      if (copy.outputs[port] != absent)
        copy.outputs[port] = wholes_[original.outputs[port]] = graph_.add_value(copy.name);
    }
    take_whole_batch(graph_.add_node(std::move(copy)));
    return wholes_.at(id);
  }

  Graph& graph_;
  int ranks_;
  SampleAxes axes_;
  /// A value that has no entry has `Extent::none`.
  std::unordered_map<ValueId, Extent> extents_;
  std::unordered_map<ValueId, ValueId> placed_, wholes_;
  ValueId share_ = absent, batch_ = absent;
};

}  // namespace

void couple_ranks(Graph& graph, int ranks) {
  std::optional<Coupler> coupler;
  try {
    coupler.emplace(graph, ranks);
  } catch (const Error&) {
    return;  // The model takes no other batch, and `why_unsplittable` says so.
  }
  coupler->run();
  remove_dead_nodes(graph);
  graph.metadata[coupled_key] = "";
}

bool has_coupled_ranks(const Graph& graph) { return graph.metadata.contains(coupled_key); }

bool sees_whole_batch(const Node& node) { return node.attributes.integer("batch_axis", 0) < 0; }

}  // namespace actorflow
