#pragma once

#include <functional>

#include "engine/ops/composer.hpp"
#include "engine/ops/site.hpp"

namespace actorflow {

struct Heads;

/// An axis of one of a node's ports. Where the node's work is cut into runs, and each rank takes a part of
/// every run, the runs along this axis are `scale` times as long.
struct ShardedAxis {
  bool is_output;
  size_t port, axis;
  int64_t scale = 1;

  static ShardedAxis input(size_t port, size_t axis, int64_t scale = 1) { return {false, port, axis, scale}; }
  static ShardedAxis output(size_t port, size_t axis, int64_t scale = 1) { return {true, port, axis, scale}; }
  /// Between the heads of an attention operand, `group` at a time.
  static ShardedAxis input(size_t port, const Heads& heads, int64_t group = 1);
  static ShardedAxis output(size_t port, const Heads& heads, int64_t group = 1);
};

/// A node that is being rewritten to do one rank's part. Its inputs are already that rank's own.
class OwnPart : public Composer {
 public:
  OwnPart(Graph& graph, NodeId id, std::string_view group, int64_t ranks);

  Symbol input(size_t port) { return symbol(node.inputs[port]); }
  /// Divides one element of an input that lists sizes.
  void divide_size(size_t port, size_t position);
  void divide_attribute(std::string_view name);
  /// Passes output 0 through one more operator, whose result takes its place.
  void then(std::string op, const std::vector<Symbol>& others, Attributes attributes = {});
  /// The whole of a tensor that is split.
  Symbol gathered(Symbol part, Sharding sharding);
  /// The attributes of an operator that works across the ranks, on a tensor that is split in this way or not.
  Attributes across_ranks(Sharding sharding = {}) const;
  /// Puts `node` in the graph, and infers it.
  void commit();

  Node node;
  /// The axis of the device mesh whose ranks share the work, and its size.
  const std::string_view group;
  const int64_t ranks;
  /// Those of input 0 and output 0.
  Sharding input_sharding, output_sharding;

 private:
  NodeId id_;
  std::optional<Node> sequel_;
};

/// One way to share a node's work. An input with no sharded axis is whole on every rank.
struct Strategy {
  enum Result : uint8_t {
    /// Each output has a cut.
    parts,
    /// The ranks' outputs add up to the node's, but for those that have a cut.
    summands,
    /// Every rank gets the node's outputs, because `rewrite` has them exchange what they need.
    whole,
  };

  std::vector<ShardedAxis> sharded_axes;
  Result result = parts;
  /// An input that is added to the summands, and must count once.
  std::optional<size_t> addend;
  /// A size that the runs must divide, beside those of the axes.
  int64_t stride = 0;
  /// Whether the parts are matmuls that have nothing in common, as attention's heads are.
  bool is_by_head = false;
  /// For a node that mentions sizes, or needs more than smaller inputs.
  std::function<void(OwnPart&)> rewrite;
};

/// One node, as its operator's sharding rule sees it. The rule names axes that correspond, and negotiation
/// works out the rest.
class Placing {
 public:
  /// `weights` tells, for each input, whether it follows from parameters alone.
  Placing(const Site& site, std::vector<bool> weights) : site(site), weights_(std::move(weights)) {}

  bool is_weight(size_t port) const { return weights_[port]; }
  const Dims& output_dims() const;

  /// Offers to cut these axes together. Cuts at ports that are left out are dropped.
  Strategy& split(std::vector<ShardedAxis> sharded_axes);
  /// Also cuts each of the inputs `ports` that is broadcast against output 0, unless it repeats along `axis`.
  Strategy& split_broadcast(std::vector<ShardedAxis> sharded_axes, size_t axis,
                            const std::vector<size_t>& ports);
  /// Offers to cut an axis of all outputs, and of all inputs as they are broadcast against output 0.
  Strategy& split_all(size_t axis);
  /// Offers to cut the same axis of input 0 and of all outputs.
  Strategy& split_first(size_t axis);

  const Site& site;
  /// Whether the ranks are to share the tokens. If not, they share weights, and a rule should leave out the
  /// splits that only tokens need, since each one makes negotiation slower.
  bool splits_tokens = false;
  std::vector<Strategy> strategies;

 private:
  std::vector<bool> weights_;
};

namespace rules {
/// Any axis can be split, as for every operator of `Kind::elementwise`.
void split_elementwise(Placing& placing);
/// For an operator that keeps the elements in order. `sizes` is the input that lists the output's, if any.
void split_view(Placing& placing, std::optional<size_t> sizes = {});
}  // namespace rules

/// A split as a node's attributes `split_axis` and `split_runs` give it. Their names may have a prefix.
Sharding split_in(const Attributes& attributes, const std::string& prefix = "");
void set_split(Attributes& attributes, Sharding sharding, const std::string& prefix = "");

}  // namespace actorflow
