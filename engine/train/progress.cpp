#include "engine/train/progress.hpp"

#include <cmath>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/update.hpp"

namespace actorflow {
namespace {

// A gradient that overflows float16 unscaled is not saved by scaling it down, which only loses its small
// parts.
constexpr double least_loss_scale = 1.0 / 16;

}  // namespace

Progress::Progress(const TrainingState& start, const PlanOptions& options)
    : options_(options), state_(start) {
  state_.tensors.clear();
  if (options.precision != Precision::fp16) state_.loss_scale = 0;
  if (options.precision == Precision::fp16 && state_.loss_scale == 0)
    state_.loss_scale = options.training->loss_scale;
}

StepSettings Progress::settings(const std::vector<Batch>& parts, int64_t samples,
                                double learning_rate) const {
  int64_t labels = 0;
  for (const Batch& part : parts) {
    if (const auto found = part.find(std::string(labels_name)); found != part.end())
      labels += found->second.count();
  }
  const double scale = state_.loss_scale == 0 ? 1 : state_.loss_scale;
  return {static_cast<float>(scale / static_cast<double>(std::max(labels, samples))),
          learning_rate,
          state_.updates,
          {}};
}

StepReport Progress::advance(const std::vector<Tensor>& outputs, double learning_rate) {
  const double sum = to_reals(outputs[0])[0], count = to_reals(outputs[1])[0], norm = to_reals(outputs[2])[0];
  const bool is_scaled = state_.loss_scale != 0;
  StepReport report{.step = state_.step,
                    .learning_rate = learning_rate,
                    .loss_scale = is_scaled ? state_.loss_scale : 1,
                    .is_skipped = count == 0 || !std::isfinite(norm)};
  // With nothing counted the gradients' factor is not finite, so the weights have been left alone.
  if (count == 0) {
    ++state_.step;
    return report;
  }
  report.loss = sum / count;
  if (needs_gradient_norm(options_)) report.gradient_norm = norm;
  check(std::isfinite(report.loss), "the loss at step {} is {}, which is not finite", state_.step,
        report.loss);
  if (report.is_skipped) {
    check(is_scaled, "the gradient's norm at step {} is {}, which is not finite", state_.step, norm);
    check(state_.loss_scale > std::min(1.0, options_.training->loss_scale) * least_loss_scale,
          "the gradient at step {} is not finite even at a loss scale of {}, so no update can be made. Try "
          "--precision bf16, or find the first node that overflows with --dump-overflow",
          state_.step, state_.loss_scale);
    ++state_.step;
    state_.loss_scale /= 2;
    state_.steps_since_overflow = 0;
    return report;
  }
  ++state_.step;
  ++state_.updates;
  if (is_scaled && ++state_.steps_since_overflow % options_.training->loss_scale_patience == 0)
    state_.loss_scale *= 2;
  return report;
}

}  // namespace actorflow
