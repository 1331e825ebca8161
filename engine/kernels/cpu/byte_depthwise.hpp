#pragma once

#include "engine/kernels/cpu/packed_weights.hpp"
#include "engine/kernels/matmul_node.hpp"

namespace actorflow {

/// One thread's part in one firing of a depthwise convolution with int8 weights, a line of the result at a
/// time.
class ByteDepthwise {
 public:
  /// The weights are one panel, as wide as the channels, whose words run down the window.
  static Form weights_form(size_t rank);
  static double element_ns(const ImageConvolution& conv);

  /// `result` gives the type of what it writes.
  ByteDepthwise(const ImageConvolution& conv, const PackedWeights& weights, const Call& call,
                const StoredTile& result, Quantization input);

  /// `input_line(number)` locates a line of the input. Lines of both sides are numbered over all images.
  void convolve(int64_t index, void* to, const std::function<const void*(int64_t)>& input_line);

 private:
  const ImageConvolution& conv_;
  const Epilogue& epilogue_;
  FiringMatmul matmul_;
  int64_t stacks_, padded_width_;
  /// The stacks of padded lines, a line of the padding alone, and a line of sums.
  Scratch words_, padding_, sums_;
};

}  // namespace actorflow
