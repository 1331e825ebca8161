// Operators that give their first input as it is, and only steer the gradient. ONNX has none such.
#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// It is no view, since simplifying would remove that before the backward pass is built.
Operator steering(const char* name, Arity inputs, void (*gradient)(Backward&)) {
  return {.name = name,
          .inputs = inputs,
          .kind = Kind::elementwise,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .types = rules::same_dtypes,
          .shapes =
              [](Site& site) {
                rules::same_shape(site);
                check(!site.has_input(1) || may_equal(site.dims(0), site.dims(1)),
                      "its inputs must have one shape");
              },
          .compute = [](const Call& call) { call.output().copy_from(call.input(0)); },
          .gradient = gradient};
}

const OperatorFamily family{"Training",
                            {
                                // What PyTorch calls `detach`.
                                steering("StopGradient", {1}, [](Backward& b) { b.give_nothing(0); }),
                                // The value of input 0, whose gradient goes to input 1 in its place.
                                steering("StraightThrough", {2},
                                         [](Backward& b) {
                                           b.give_nothing(0);
                                           b.give(1, b.gradient());
                                         }),
                            }};

}  // namespace
}  // namespace actorflow
