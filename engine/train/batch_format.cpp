#include "engine/train/batch_format.hpp"

#include <algorithm>
#include <ranges>

#include "engine/check.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/dataset.hpp"
#include "engine/train/loss.hpp"

namespace actorflow {
namespace {

Tensor in_shape(const std::string& name, const Tensor& array, const Dims& dims) {
  Shape shape = array.shape();
  if (shape.size() == dims.size() + 1 && shape.back() == 1) {
    shape.pop_back();
  } else if (shape.size() + 1 == dims.size() && dims.back() == 1) {
    shape.push_back(1);
  }
  const Dims wanted(dims.begin() + 1, dims.end());
  check(may_equal(wanted, to_dims({shape.begin() + 1, shape.end()})),
        "each sample of '{}' has the shape {}, but the model needs {}", name,
        std::span(array.shape()).subspan(1), wanted);
  return array.reshaped(std::move(shape));
}

}  // namespace

Tensor in_dtype(const std::string& name, const Tensor& array, DType dtype) {
  if (array.dtype() == dtype) return array;
  Tensor converted = cast(array, dtype);
  if (dtypes::floats.contains(dtype) && array.dtype() != DType::float64) return converted;
  const bool is_real = (dtypes::floats | dtypes::halves).contains(dtype);
  const auto is_kept = [&](double given, double kept) {
    return is_real ? std::isfinite(kept) || !std::isfinite(given) : given == kept;
  };
  const Reals given = to_reals(array), kept = to_reals(converted);
  if (const auto lost = std::ranges::mismatch(given, kept, is_kept).in1; lost != given.end())
    fail("'{}' holds {}, which the model's {} cannot hold", name, *lost, dtype);
  return converted;
}

BatchFormat::BatchFormat(Graph model, const TrainOptions& options) {
  infer_shapes(model);
  attach_loss(model, options);
  for (ValueId id : model.inputs()) {
    names_.push_back(model.value(id).name);
    facts_.push_back(model.value(id).facts);
  }
}

Batch BatchFormat::conform(const Batch& batch) const {
  Batch arrays;
  for (const std::string& name : names_) {
    if (!batch.contains(name))
      fail("the data has no array '{}'; it has {}, and needs {}", name, std::views::keys(batch), names_);
    arrays[name] = batch.at(name);
  }
  sample_count(arrays);
  for (size_t port = 0; const std::string& name : names_) {
    const Facts& facts = facts_[port++];
    Tensor& array = arrays[name];
    array = in_dtype(name, facts.dims ? in_shape(name, array, *facts.dims) : array, facts.dtype);
  }
  return arrays;
}

}  // namespace actorflow
