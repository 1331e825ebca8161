#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "engine/onnx/onnx.hpp"
#include "engine/onnx/tensor_proto.hpp"

namespace actorflow {

/// Decides where a tensor's data goes.
using StoreTensor = std::function<void(onnx::TensorProto&, const Tensor&)>;

/// Writes a node of `graph`, naming its ports after their values.
void write_node(onnx::NodeProto& proto, const Graph& graph, const Node& node,
                const StoreTensor& store = store_tensor);

onnx::ModelProto write_model(const OnnxModel& source, const StoreTensor& store);

}  // namespace actorflow
