// What PyTorch calls `detach`, for which ONNX has no operator.
#include "engine/ops/backward.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// It is no view, since simplifying would remove that before the backward pass is built.
const OperatorFamily family{"Training",
                            {{.name = "StopGradient",
                              .kind = Kind::elementwise,
                              .dtypes = dtypes::all,
                              .in_onnx = false,
                              .shapes = rules::same_shape,
                              .compute = [](const Call& call) { call.output().copy_from(call.input(0)); },
                              .gradient = [](Backward& node) { node.give_nothing(0); }}}};

}  // namespace
}  // namespace actorflow
