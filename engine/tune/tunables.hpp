// Which nodes of a float model may take a lower precision.
#pragma once

#include <array>

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The precision of a matmul's or a convolution's factors, or in which another node reads its inputs.
enum class Lowering : uint8_t {
  float32,
  bfloat16,
  /// One calibrated scale for the input, and one for each output channel of the weights.
  int8,
  /// A scale for each block of a row, which for the input is computed during the run.
  int8_blocks_of_128,
  int8_blocks_of_32,
};
inline constexpr std::array all_lowerings{Lowering::float32, Lowering::bfloat16, Lowering::int8,
                                          Lowering::int8_blocks_of_128, Lowering::int8_blocks_of_32};

/// Such as `int8 in blocks of 32`.
std::string format_as(Lowering lowering);
DType dtype_of(Lowering lowering);
/// 0 for one that has no blocks.
int64_t block_size_of(Lowering lowering);
/// Whether it rounds the node's inputs beforehand, so that their producers may write them that way.
inline bool rounds_inputs(Lowering lowering) {
  return lowering == Lowering::bfloat16 || lowering == Lowering::int8;
}

/// Each node's lowering, by id.
using Mix = std::vector<Lowering>;
bool is_all_float(const Mix& mix);

/// Whether a node is a float32 Conv, MatMul or Gemm of a computed tensor by constant weights.
bool is_weighted(const Graph& graph, NodeId id);
/// The axis of such a node's weights along which its output channels lie.
size_t output_channel_axis(const Node& node);
/// Whether such a node multiplies the rows of its input, and scales nothing.
bool is_linear_layer(const Node& node);

class Tunables {
 public:
  explicit Tunables(const Graph& graph);

  /// The nodes with weights, and the others that read a roundable tensor, in order.
  const std::vector<NodeId>& nodes() const { return nodes_; }
  bool has_weights(NodeId id) const { return weighted_.contains(id); }
  size_t weighted_count() const { return weighted_.size(); }
  /// The tensors that may be stored rounded: those that nodes with weights read, and those that are pooled or
  /// joined into them.
  const std::set<ValueId>& roundable() const { return roundable_; }
  /// The inputs of one of `nodes` that a lowering rounds.
  std::vector<Use> rounded_inputs(NodeId id) const;

  /// The roundable tensor whose range this one takes. Where its only reader just picks elements, as a MaxPool
  /// does, that is the reader's result, so that no element is rounded twice.
  ValueId range_owner(ValueId id) const;

  bool allows(NodeId id, Lowering lowering) const;
  /// The lowering wherever it is allowed.
  Mix uniform(Lowering lowering) const;

 private:
  const Graph& graph_;
  std::vector<NodeId> nodes_;
  std::set<NodeId> weighted_;
  std::set<ValueId> roundable_;
};

}  // namespace actorflow
