#pragma once

#include "engine/ops/composer.hpp"

namespace actorflow {

/// A matrix or a stack of them, which a product reads as it is stored, or with its last two axes swapped.
struct Factor {
  Symbol value;
  bool is_transposed = false;

  Factor transposed() const { return {value, !is_transposed}; }
};

/// One node, and no transposed copy. Stacks broadcast as in MatMul.
Symbol gemm(Factor left, Factor right);

}  // namespace actorflow
