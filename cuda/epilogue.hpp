#pragma once

#include "cuda/offers.hpp"

namespace actorflow::cuda {

/// What follows the sums of a Conv, a MatMul or a Gemm: activation(sums + bias + residual). A library takes
/// what it can of that, and a sweep does the rest in place.
struct Epilogue {
  explicit Epilogue(const Site& site);

  /// The ports of such a node, with all that it computes with in one dtype. Nothing, with the reason given,
  /// where the device cannot finish it.
  static std::optional<Ports> ports_for(Query& query);

  /// Whether the result, and the residual, have one element for each sum. A fusion only bets on that.
  bool fits(const Site& site, int64_t sums) const;
  bool is_relu() const;

  /// The sweep over a result that is seen as `shape`, in its own layout. `bias` is the shape in which the
  /// bias is broadcast against that, and `bias_factor` scales it. Nothing if there is nothing to do.
  Launch launch(const Ports& ports, const Shape& shape, const Shape& bias, float bias_factor = 1) const;

  std::optional<size_t> bias_port, residual_port;
  std::optional<Expression> activation;
};

}  // namespace actorflow::cuda
