#pragma once

#include <onnx/onnx_pb.h>

namespace actorflow {

/// Fails if the model would be past a graph's limits once its functions were written out.
void check_limits(const onnx::ModelProto& model);

}  // namespace actorflow
