// The optimisers, which change a parameter and its moments in place, and the norm that clipping needs.
#include "engine/check.hpp"
#include "engine/ops/lines.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/optimizer_ports.hpp"

namespace actorflow {
namespace {

using namespace optimizer;

void update_types(Site& site) {
  site.require_same_dtype({parameter, gradient, first_moment, second_moment});
  check<Unsupported>(dtypes::floats.contains(site.dtype(parameter)),
                     "a trained parameter must be float32 or float64");
  check(site.dtype(factor) == DType::float32 && site.dtype(learning_rate) == DType::float64 &&
            site.dtype(updates) == DType::int64,
        "the factor must be float32, the learning rate float64 and the count of updates int64");
}

// With `pieces`, the gradient, the moments and the result are each one flat piece of the parameter.
void update_shapes(Site& site) {
  const int64_t pieces = site.attributes().integer("pieces", 1);
  check(pieces >= 1, "pieces must be at least 1, not {}", pieces);
  check(site.has_input(first_moment) || site.attributes().real("momentum", 0) == 0,
        "momentum needs its buffer");
  const Dims dims =
      pieces == 1 ? site.dims(parameter) : Dims{ceil_divide(product(site.dims(parameter)), pieces)};
  site.set_dims(0, dims);
  for (size_t port : {gradient, first_moment, second_moment})
    check(!site.has_input(port) || may_equal(site.dims(port), dims), "input {} must have the shape {}", port,
          dims);
  for (size_t port : {factor, learning_rate, updates})
    check(may_equal(product(site.dims(port)), 1), "input {} must be a scalar", port);
}

Operator update(std::string name, Arity inputs, std::vector<size_t> writes, double element_work) {
  return {.name = std::move(name),
          .inputs = inputs,
          .kind = Kind::runtime,
          .traits = {Trait::optimizer},
          .in_onnx = false,
          .writes = std::move(writes),
          .types = update_types,
          .shapes = update_shapes,
          .work = [=](const Site& site) { return element_work * site.output().nominal_count(); }};
}

void compute_sum_of_squares(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    *call.output().data<double>() = sum_of_squares<T>(call.input(0).values<T>());
  });
}

const OperatorFamily family{"Optimisers",
                            {
                                update("SGD", {5, 6}, {parameter, first_moment}, 6),
                                update("AdamW", {7}, {parameter, first_moment, second_moment}, 14),
                                {.name = "SumOfSquares",
                                 .in_onnx = false,
                                 .types = rules::yields(DType::float64),
                                 .shapes = [](Site& site) { site.set_dims(0, {}); },
                                 .compute = compute_sum_of_squares},
                            }};

}  // namespace
}  // namespace actorflow
