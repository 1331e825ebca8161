#pragma once

#include "engine/kernels/vector/program.hpp"
#include "engine/kernels/vector/stored_epilogue.hpp"
#include "engine/ops/call.hpp"

namespace actorflow {

/// What follows the sums of a Conv, a MatMul or a Gemm, fused or not: activation(sums + bias + residual).
class Epilogue {
 public:
  explicit Epilogue(const Site& site);

  std::optional<size_t> bias_port, residual_port;

  /// Whether, at real shapes, the result and the residual have one element for each sum.
  /// A fusion only bets on that, so a kernel declines to bind where this is false.
  bool fits(const Site& site, int64_t sums) const;

  /// The part that kernels apply in registers, for a result whose rows are `stride` apart.
  RegisterEpilogue finish(const Call& call, int64_t stride) const;
  /// Applies the rest in place, which is any activation other than a clamp.
  void activate(Tile tile, int64_t rows, int64_t columns) const;
  /// The same two steps where the sums, the residual or the result are not float32. `store` overwrites the
  /// sums.
  StoredEpilogue stored_epilogue(const Call& call, int64_t stride) const;
  void store(const StoredTile& to, Tile sums, int64_t rows, int64_t columns,
             const StoredEpilogue& finish) const;
  /// Applies all but the bias to a whole result, for kernels that fuse nothing themselves.
  void complete(const Call& call) const;

  bool has_program() const { return program_.has_value(); }
  /// The time that `activate` takes for one element.
  double element_ns() const { return program_ ? program_->element_ns() : 0; }

 private:
  RegisterEpilogue bounds_;
  Quantization rounding_;
  /// The residual is one row, which all rows take.
  bool repeats_residual_ = false;
  std::optional<Program> program_;
};

}  // namespace actorflow
