#include "engine/train/feed.hpp"

#include "engine/check.hpp"
#include "engine/ops/inference.hpp"
#include "engine/train/stages.hpp"
#include "engine/train/update.hpp"

namespace actorflow {
namespace {

Tensor scalar_input(std::string_view name, const Samples& samples, const StepSettings& settings) {
  if (name == step_inputs::seed) return Tensor::scalar(samples.count > 0 ? settings.seed : 0.0F);
  if (name == step_inputs::presence) return Tensor::scalar(samples.count > 0 ? 1.0F : 0.0F);
  if (name == step_inputs::share)
    return Tensor::scalar(static_cast<float>(samples.count) / static_cast<float>(samples.total));
  if (name == step_inputs::unseed) return Tensor::scalar(1 / double{settings.seed});
  if (name == step_inputs::learning_rate) return Tensor::scalar(settings.learning_rate);
  return Tensor::scalar(static_cast<int64_t>(settings.updates));
}

}  // namespace

std::vector<Tensor> Feed::inputs(const Graph& stage, const MicroBatch& micro_batch,
                                 const StepSettings& settings) {
  std::vector<Tensor> inputs = micro_batch.inputs;
  for (ValueId id : stage.inputs().subspan(inputs.size())) {
    const std::string& name = stage.value(id).name;
    inputs.push_back(name.starts_with(shape_input_prefix)
                         ? shape_input(name.substr(shape_input_prefix.size()), micro_batch.inputs)
                         : scalar_input(name, micro_batch.samples, settings));
  }
  return inputs;
}

Tensor Feed::shape_input(const std::string& tensor, const std::vector<Tensor>& inputs) {
  constexpr size_t max_kept = 32;
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  if (!facts_.contains(shapes)) {
    if (facts_.size() == max_kept) facts_.clear();
    std::deque<Facts> given;
    std::vector<const Facts*> pointers;
    pointers.reserve(inputs.size());
    for (const Tensor& input : inputs)
      pointers.push_back(&given.emplace_back(input.dtype(), to_dims(input.shape())));
    facts_[shapes] = infer(whole_, pointers);
  }
  const Facts& facts = facts_[shapes][whole_.find_value(tensor)];
  check<Unsupported>(facts.has_fixed_shape(),
                     "'{}' cannot pass between stages, since its shape depends on the data", tensor);
  Shape shape = facts.nominal_shape();
  shape.insert(shape.begin(), 0);
  return {DType::float32, std::move(shape)};
}

}  // namespace actorflow
