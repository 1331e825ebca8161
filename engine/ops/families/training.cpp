// What a training job keeps from step to step, and what orders its micro-batches.
#include "engine/ops/operator.hpp"
#include "engine/train/parameters.hpp"

namespace actorflow {
namespace {

Operator own(std::string name, Arity inputs, Arity outputs, std::function<void(Site&)> shapes) {
  return {.name = std::move(name),
          .inputs = inputs,
          .outputs = outputs,
          .kind = Kind::runtime,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .shapes = std::move(shapes)};
}

void parameter_shapes(Site& site) {
  const ParameterInfo info(site.node());
  site.set_dtype(0, info.dtype);
  site.set_dims(0,
                info.pieces > 1 ? Dims{divide_up(count_of(info.shape), info.pieces)} : to_dims(info.shape));
}

const OperatorFamily family{
    "Training",
    {
        own("Parameter", {0}, {1}, parameter_shapes),
        // The sum over a step's micro-batches. What follows it runs only after the last.
        own("Accumulate", {1}, {1}, rules::same_shape),
        // Parts the forward pass from the backward one, and holds that until its turn.
        own("Turn", {0}, {0}, [](Site&) {}),
    }};

}  // namespace
}  // namespace actorflow
