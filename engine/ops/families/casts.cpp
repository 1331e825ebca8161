// Operators that change a tensor's dtype.
#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/tensor/small_floats.hpp"

namespace actorflow {
namespace {

void target_dtype(Site& site) {
  // A Cast that negotiation inserts changes how a tensor is stored, and not what the model declares.
  if (site.node().is_conversion) return;
  site.set_dtype(0, dtype_from_onnx(site.attributes().integer("to")));
}

void cast_shapes(Site& site) {
  rules::same_shape(site);
  // Exporters cast sizes between these two all the time, and a size keeps its symbol through that.
  constexpr DTypeSet sizes{DType::int32, DType::int64};
  if (!site.input(0).symbols.empty() && sizes.contains(site.dtype(0)) &&
      sizes.contains(site.output().dtype)) {
    site.set_elements(0, site.elements(0));
  }
}

void cast_elements(const Call& call) {
  const Tensor& output = call.output();
  if (!dtypes::small_floats.contains(output.dtype()) || output.dtype() == call.dtype(0))
    return cast_into(output, call.input(0));
  const size_t direction = call.attributes().choice("round_mode", {"up", "down", "nearest"});
  narrow_into(output, call.input(0),
              {call.attributes().flag("saturate", true), static_cast<Narrowing::Direction>(direction)});
}

void cast_bits(const Call& call) {
  const Tensor& output = call.output();
  output.copy_from(with_canonical_bools(Tensor(output.form(), output.shape(), call.input(0).bytes())));
  extend_nibbles(output);
}

void cast_gradient(Backward& b) {
  b.give(0, b.cast(b.gradient(), b.input(0).dtype()));
  b.give_nothing(1);
}

const OperatorFamily family{
    "Casts",
    {
        {.name = "Cast",
         .kind = Kind::elementwise,
         .dtypes = dtypes::all,
         .types = target_dtype,
         .shapes = cast_shapes,
         .compute = cast_elements,
         .gradient = cast_gradient},
        {.name = "CastLike",
         .inputs = {2},
         .dtypes = dtypes::all,
         .types = [](Site& site) { site.set_dtype(0, site.dtype(1)); },
         .shapes = cast_shapes,
         .compute = cast_elements,
         .gradient = cast_gradient},
        {.name = "BitCast",
         .dtypes = dtypes::all,
         .types =
             [](Site& site) {
               target_dtype(site);
               check(!holds_objects(site.dtype(0)) && !holds_objects(site.output().dtype),
                     "a string has no bits to cast");
               check(bits_of(site.output().dtype) == bits_of(site.dtype(0)), "{} has another width",
                     site.output().dtype);
             },
         .shapes = rules::same_shape,
         .compute = cast_bits},
    }};

}  // namespace
}  // namespace actorflow
