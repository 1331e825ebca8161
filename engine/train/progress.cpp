#include "engine/train/progress.hpp"

#include <cmath>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/update.hpp"

namespace actorflow {

Progress::Progress(const TrainingState& start, const ModelOptions& options)
    : options_(options), state_(start) {
  state_.tensors.clear();
  if (options.precision != Precision::fp16) state_.loss_scale = 0;
  if (options.precision == Precision::fp16 && state_.loss_scale == 0)
    state_.loss_scale = options.training->loss_scale;
}

StepSettings Progress::settings(const std::vector<Batch>& parts, int64_t samples) const {
  int64_t labels = 0;
  for (const Batch& part : parts) {
    if (const auto found = part.find(std::string(labels_name)); found != part.end())
      labels += found->second.count();
  }
  const double scale = state_.loss_scale == 0 ? 1 : state_.loss_scale;
  return {static_cast<float>(scale / static_cast<double>(std::max(labels, samples))),
          options_.training->learning_rate_at(state_.step), state_.updates};
}

StepReport Progress::advance(const std::vector<Tensor>& outputs) {
  const double sum = to_reals(outputs[0])[0], count = to_reals(outputs[1])[0], norm = to_reals(outputs[2])[0];
  check(count > 0, "no label counts in the batch of step {}, so it has no loss", state_.step);
  check(std::isfinite(sum), "the loss at step {} is {}, which is not finite", state_.step, sum / count);
  const bool is_scaled = state_.loss_scale != 0, overflowed = !std::isfinite(norm);
  check(is_scaled || !overflowed, "the gradient's norm at step {} is {}, which is not finite", state_.step,
        norm);

  const StepReport report{state_.step,
                          sum / count,
                          options_.training->learning_rate_at(state_.step),
                          needs_gradient_norm(options_) ? std::optional(norm) : std::nullopt,
                          is_scaled ? state_.loss_scale : 1,
                          overflowed};
  ++state_.step;
  if (overflowed) {
    state_.loss_scale /= 2;
    state_.steps_since_overflow = 0;
    return report;
  }
  ++state_.updates;
  if (is_scaled && ++state_.steps_since_overflow % options_.training->loss_scale_patience == 0)
    state_.loss_scale *= 2;
  return report;
}

}  // namespace actorflow
