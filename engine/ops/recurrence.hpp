// What a tuned kernel can change about how an RNN, a GRU or an LSTM walks its sequence.
#pragma once

#include <functional>

#include "engine/ops/call.hpp"
#include "engine/ops/gemm.hpp"

namespace actorflow::recurrent {

enum Input : uint8_t { sequence, weights, recurrence, biases, lengths, first_hidden, first_cell, peepholes };

/// Rows times the transposed weights of some gates, to be added to `sums`.
template <class T>
struct GateMatmul {
  /// `weights` or `recurrence`.
  Input port;
  int64_t direction, first_gate, gates, rows;
  Matrix<const T> factors;
  Matrix<T> sums;
};

/// For float32.
class Means {
 public:
  virtual ~Means() = default;
  virtual void multiply(const GateMatmul<float>& product) const = 0;
  /// Works in place, and returns false for a function that it lacks.
  virtual bool activate(std::string_view function, float* values, int64_t count) const = 0;
};

void run_layer(const Call& call, const Means* means = nullptr);

}  // namespace actorflow::recurrent
