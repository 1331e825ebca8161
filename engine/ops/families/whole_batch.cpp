// What data-parallel ranks need in order to put their samples together (engine/train/coupled_batch.hpp).
#include <algorithm>

#include "engine/ops/backward.hpp"
#include "engine/ops/own_rank.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

/// Stands for the size of the global batch, so that all tensors of its samples are seen to fit each other.
constexpr uint64_t global_batch_symbol = 0x0b5e'55ed'ba7c'4e51;

const Samples& samples_of(const Call& call) {
  check(call.run_context().samples.total > 0, "it runs only on the ranks of a training job");
  return call.run_context().samples;
}

// The places of a run's samples among those of the global batch.
struct OwnPlaces {
  OwnPlaces(const Call& call, const Tensor& whole)
      : split(split_at(whole.shape(), call.axis())), element(size_of(whole.dtype())) {
    const Samples& samples = samples_of(call);
    const int64_t per_sample = split.size / samples.total * split.inner;
    start = whole.bytes() + samples.first * per_sample * element;
    width = samples.count * per_sample;
  }

  Strides strides() const { return {split.size * split.inner, 1}; }
  Shape box() const { return {split.outer, width}; }

  AxisSplit split;
  int64_t element, width = 0;
  std::byte* start = nullptr;
};

// Input 1 has one entry on axis 0 for each of the run's samples.
void place_shapes(Site& site) {
  Dims dims = site.dims(0);
  const Dim batch = site.dims(1).at(0);
  dims[site.axis()] = exact_divide(dims[site.axis()], batch) *
                      Dim::with_symbol(batch.size() * rank_count(site), global_batch_symbol);
  site.set_dims(0, std::move(dims));
}

// The tensor for the global batch, with zeros for the samples of other ranks.
void place(const Call& call) {
  Shape shape = call.input(0).shape();
  shape[call.axis()] = shape[call.axis()] / call.input(1).shape()[0] * samples_of(call).total;
  const Tensor whole = Tensor::zeros(call.dtype(0), shape);
  const OwnPlaces own(call, whole);
  if (own.width > 0)
    copy_strided(own.start, own.strides(), call.input(0).bytes(), {own.width, 1}, own.box(), own.element);
  call.set_output(0, whole);
}

void place_gradient(Backward& b) {
  b.give(0, b.op("OwnSamples", {b.gradient(), b.shape_of(b.input(0))}, b.attributes()));
  b.give_nothing(1);
}

// The reverse, into the shape at input 1. A sample that only stands in for a rank with none gets zeros.
void take_own(const Call& call) {
  const OwnPlaces own(call, call.input(0));
  if (own.width == 0) return call.output().fill_with_zeros();
  check(count_of(own.box()) == call.output().count(), "the shape is not that of the rank's samples");
  copy_strided(call.output().bytes(), {own.width, 1}, own.start, own.strides(), own.box(), own.element);
}

// This run's fraction of the global batch. It has an input so that it belongs to a run.
void give_share(const Call& call) {
  const Samples& samples = samples_of(call);
  *call.output().data<double>() = static_cast<double>(samples.count) / static_cast<double>(samples.total);
}

const OperatorFamily family{"Training",
                            {
                                by_rank({.name = "PlaceSamples",
                                         .inputs = {2},
                                         .dtypes = dtypes::all,
                                         .shapes = place_shapes,
                                         .compute = place,
                                         .gradient = place_gradient}),
                                by_rank({.name = "OwnSamples",
                                         .inputs = {2},
                                         .dtypes = dtypes::all,
                                         .shapes = [](Site& site) { site.set_dims(0, site.elements(1)); },
                                         .compute = take_own}),
                                by_rank({.name = "BatchShare",
                                         .dtypes = dtypes::all,
                                         .types = rules::yields(DType::float64),
                                         .shapes = [](Site& site) { site.set_dims(0, {}); },
                                         .compute = give_share}),
                            }};

}  // namespace
}  // namespace actorflow
