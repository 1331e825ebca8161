#pragma once

#include <span>
#include <vector>

#include "engine/tensor/layout.hpp"

namespace actorflow {

/// Counts the values of a tensor by their leading 16 bits, so it needs no range beforehand, and is as fine
/// among small values as among large ones.
class Histogram {
 public:
  void add(std::span<const float> values);

  /// The scale and zero point for uint8 that give the least squared error, from rounding and clipping
  /// together.
  Quantization best_quantization() const;

 private:
  std::vector<int64_t> counts_ = std::vector<int64_t>(1 << 16);
};

}  // namespace actorflow
