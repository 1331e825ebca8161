#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Takes the data out of `proto`. External data lies beside `model_path`, which is empty for a model in
/// memory.
Tensor take_tensor(onnx::TensorProto& proto, const std::filesystem::path& model_path);
/// The same, with zeros between the values.
Tensor take_sparse_tensor(onnx::SparseTensorProto& proto, const std::filesystem::path& model_path);

/// The type and the shape, with no data.
void describe_tensor(onnx::TensorProto& proto, const Tensor& tensor);
void store_tensor(onnx::TensorProto& proto, const Tensor& tensor);

/// A tensor whose bytes are those that a file holds for this one.
Tensor as_stored(const Tensor& tensor);

}  // namespace actorflow
