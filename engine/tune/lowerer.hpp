// Writes lowerings into a graph, in forms that any ONNX runtime can run.
#pragma once

#include "engine/tune/tunables.hpp"
#include "engine/tune/weights.hpp"

namespace actorflow {

/// What the lowerings of one float graph need.
struct Calibration {
  /// For each roundable tensor.
  std::map<ValueId, Quantization> ranges;
  /// By the weights and their axis of output channels.
  std::map<std::pair<ValueId, size_t>, Patches> patches;
  /// By the weights, their axis of output channels and the lowering. Filled as they are first needed.
  std::map<std::tuple<ValueId, size_t, Lowering>, QuantizedWeights> weights;
};

/// Edits a copy of the graph that was calibrated. It infers no facts about what it adds.
class Lowerer {
 public:
  Lowerer(Graph& graph, Calibration& calibration) : graph_(graph), calibration_(calibration) {}

  /// The tensor after a trip through bfloat16 or uint8. All who ask share one trip.
  ValueId rounded(ValueId id, Lowering lowering);
  /// Lowers both factors of a node with weights. It keeps its name and its output.
  void lower_factors(NodeId id, Lowering lowering);

 private:
  const QuantizedWeights& quantized(const Node& node, Lowering lowering);
  ValueId widened(const std::string& name, ValueId id);
  std::vector<ValueId> weight_inputs(const Node& node, Lowering lowering);
  void use_blocks(NodeId id, Lowering lowering, std::vector<ValueId> inputs);

  Graph& graph_;
  Calibration& calibration_;
  std::map<std::pair<ValueId, Lowering>, ValueId> rounded_;
  std::map<std::tuple<ValueId, size_t, Lowering>, std::vector<ValueId>> weight_inputs_;
};

/// The graph with each node in its lowering, and without the float weights that fell out of use.
Graph lowered(Graph graph, const Tunables& tunables, const Mix& mix, Calibration& calibration);

}  // namespace actorflow
