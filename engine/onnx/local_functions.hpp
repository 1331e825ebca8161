#pragma once

#include <onnx/onnx_pb.h>

namespace actorflow {

/// Replaces each call of one of the model's own functions by that function's nodes.
void inline_local_functions(onnx::ModelProto& model);

}  // namespace actorflow
