#pragma once

#include "engine/ops/operands.hpp"

namespace actorflow {

/// One of the functions that a recurrent operator names in `activations`, with its parameters.
class GateActivation {
 public:
  /// A node's activations for all its directions. `defaults` are those of one direction.
  static std::vector<GateActivation> read(const Operands& node, const Texts& defaults, int64_t directions);

  std::string_view name() const { return node_.op; }
  /// Works in place, on floats or doubles.
  template <class T>
  void apply(T* values, int64_t count) const;

 private:
  enum class Function : uint8_t { sigmoid, tanh, scaled_tanh, affine, same_as_operator };

  Function function_ = Function::same_as_operator;
  Node node_;
};

}  // namespace actorflow
