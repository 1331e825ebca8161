#pragma once

#include <onnx/onnx_pb.h>

namespace actorflow {

/// PyTorch writes `chunk` and `split` as a sequence from which constant places are taken. Where the sizes of
/// the pieces are known, this makes each such a Split, so that the graph holds only tensors.
void replace_split_sequences(onnx::GraphProto& graph, int64_t opset);

}  // namespace actorflow
