#pragma once

#include "engine/graph/node.hpp"
#include "engine/tensor/random.hpp"

namespace actorflow {

/// A random few of the vectors that some weights are multiplied by: rows of a matmul's input, or windows of a
/// convolution's. The elements are in the order of one output channel's weights, group after group.
class Patches {
 public:
  /// Adds up to `count` from one input of a node with weights.
  void add(const Node& node, const Shape& weights, const Tensor& input, int64_t count, RandomStream random);

  int64_t count() const { return width_ == 0 ? 0 : std::ssize(values_) / width_; }
  int64_t width() const { return width_; }
  /// Row-major, with a row for each.
  const float* data() const { return values_.data(); }

 private:
  void keep(std::span<const float> patch);

  int64_t width_ = 0;
  std::vector<float> values_;
};

}  // namespace actorflow
