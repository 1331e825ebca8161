// Weights rounded to int8. Each scale maps the largest magnitude that it serves to 127. `axis` is that of the
// output channels, and is 0 or 1. The rounding is fitted to the patches, if there are any.
#pragma once

#include "engine/tune/patches.hpp"

namespace actorflow {

struct QuantizedWeights {
  Tensor integers, scales;
};

/// For DequantizeLinear: int8 of the same shape, with a scale for each output channel.
QuantizedWeights quantize_channels(const Tensor& weights, size_t axis, const Patches& patches);

/// For MatMulNBits: uint8 around 128, of the shape [channels, blocks, block_size], with a scale for each
/// block. The last block is padded.
QuantizedWeights quantize_blocks(const Tensor& weights, size_t axis, const Patches& patches,
                                 int64_t block_size);

}  // namespace actorflow
