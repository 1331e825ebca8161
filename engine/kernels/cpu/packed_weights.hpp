#pragma once

#include "engine/kernels/cpu/packed_matmul.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/kernels/scratch.hpp"

// What matmul, convolution and chains of convolutions share when their weights are packed in panels.
namespace actorflow {

/// Requires of a matmul with int8 weights that input 0 can be stored as bytes.
bool require_quantized_input(Query& query);

/// The arithmetics in which a node can multiply input 0 by its weights, which are at `weights_port`.
std::vector<Arithmetic> arithmetics_for(const Query& query, size_t weights_port = 1);

/// The form of weights as panels of `width` columns. `order` lists their axes, the columns first and the
/// depth last.
Form panel_form(Arithmetic arithmetic, const std::vector<int>& order, int64_t width);

/// The dtype and the quantization in which an arithmetic reads a tensor in place.
Form row_storage(Arithmetic arithmetic, const Facts& rows);

/// A node's packed weights, with all that follows from them and its epilogue.
class PackedWeights {
 public:
  PackedWeights(const Site& site, Arithmetic arithmetic, int64_t columns, int64_t width);

  /// For a member of a fused node, which is called with that node's ports.
  void renumber_ports(const std::function<size_t(size_t)>& outer);
  /// Reads the constants, in the forms that were asked for. `panels` replaces the weights, if it is given.
  void prepare(const Site& site, Tensor panels = {});

  /// What the bytes of input 0 stand for.
  Quantization input_quantization(const Call& call) const;

  Arithmetic arithmetic;
  int64_t columns, width;
  size_t port = 1;
  Epilogue epilogue;

 private:
  friend class FiringMatmul;

  std::optional<size_t> scales_port_, zero_points_port_, input_scale_port_, input_zero_point_port_;
  Tensor own_panels_;
  std::vector<int32_t> zero_points_, column_sums_;
};

/// One firing's matmul, which still needs the rows of A. It points into itself, and so stays where it is
/// made.
class FiringMatmul : public PackedMatmul {
 public:
  FiringMatmul(const PackedWeights& weights, const Call& call, const StoredTile& result, Quantization input);

 private:
  Scratch scaling_;
};

/// Prepares a node's weights, and then binds with them. `repack` is for weights that no layout can arrange.
Prepare prepares_weights(Arithmetic arithmetic, int64_t columns, int64_t width,
                         std::function<Launch(const Site&, const std::shared_ptr<const PackedWeights>&)> bind,
                         std::function<Tensor(const Site&)> repack = {});

/// Offers a matmul with its result and its residual in each storage.
void offer_matmul(Query& query, const Candidate& candidate);

}  // namespace actorflow
