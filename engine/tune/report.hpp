#pragma once

#include <string>
#include <vector>

#include "engine/tensor/dtype.hpp"

namespace actorflow {

/// What tuning chose. Errors are relative L2 errors of the model's outputs.
struct TuningReport {
  struct Entry {
    std::string name, op;
    /// float32, bfloat16 or int8.
    DType dtype = DType::float32;
    /// For int8 with a scale for each block of a row. Otherwise 0.
    int64_t block_size = 0;
    /// When this node alone takes its dtype.
    double error = 0;
    /// Its part of the sum of the nodes' squared errors.
    double share = 0;
  };

  /// The nodes with weights, and the others that read rounded inputs, in order.
  std::vector<Entry> nodes;
  double tolerance = 0;
  /// On the samples that were set aside.
  double error = 0;
  double calibration_error = 0;
  int64_t samples = 0, samples_set_aside = 0;
  /// Over the float model, by the cost model for this processor.
  double estimated_speedup = 1;
  /// Why the whole model stays in float32. Empty if it does not.
  std::string warning;

  /// Such as `3 nodes in float32, 51 in int8`.
  std::string counts() const;
  std::string table() const;
  std::string json() const;
};

}  // namespace actorflow
