#pragma once

#include <onnx/onnx_pb.h>

#include "engine/graph/facts.hpp"

namespace actorflow {

/// Types that the engine lacks are refused by name.
Facts read_type(const onnx::TypeProto& type);
void write_type(onnx::TypeProto& proto, const Facts& facts);

}  // namespace actorflow
