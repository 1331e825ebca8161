#include "engine/train/settings.hpp"

#include "engine/check.hpp"

namespace actorflow {

Settings settings_of(const TrainOptions& training, const ModelOptions& model) {
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  return {{"loss", text(training.loss)},
          {"ignored label", text(training.ignore_label)},
          {"optimizer", text(training.optimizer)},
          {"learning rate", text(training.learning_rate)},
          {"momentum", text(training.momentum)},
          {"betas", fmt::format("{} {}", training.beta1, training.beta2)},
          {"epsilon", text(training.epsilon)},
          {"weight decay", text(training.weight_decay_or_default())},
          {"clipping norm", text(training.clip_norm)},
          {"warm-up", text(training.warmup_steps)},
          {"schedule", training.decay == Decay::constant
                           ? text(training.decay)
                           : fmt::format("{} to step {}", training.decay, training.total_steps)},
          {"batch normalisation", text(training.batch_norm)},
          {"first loss scale", text(training.loss_scale)},
          {"loss scale patience", text(training.loss_scale_patience)},
          {"precision", text(model.precision)},
          {"seed", text(model.seed)}};
}

Texts changed_settings(const Settings& before, const Settings& after) {
  Texts changes;
  for (const auto& [name, value] : after) {
    if (const auto old = before.find(name); old != before.end() && old->second != value)
      changes.push_back(fmt::format("The {} changes from {} to {}.", name, old->second, value));
  }
  return changes;
}

}  // namespace actorflow
