#include "engine/train/options.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "engine/named.hpp"

namespace actorflow {
namespace {

constexpr auto loss_names = std::to_array<std::string_view>({"cross-entropy", "mse", "model"});
constexpr auto optimizer_names = std::to_array<std::string_view>({"sgd", "adamw"});
constexpr auto decay_names = std::to_array<std::string_view>({"constant", "cosine"});
constexpr auto batch_norm_names = std::to_array<std::string_view>({"per-rank", "sync"});

}  // namespace

Loss loss_named(std::string_view name) { return enum_named<Loss>("loss", loss_names, name); }
Optimizer optimizer_named(std::string_view name) {
  return enum_named<Optimizer>("optimizer", optimizer_names, name);
}
Decay decay_named(std::string_view name) { return enum_named<Decay>("schedule", decay_names, name); }
BatchNorm batch_norm_named(std::string_view name) {
  return enum_named<BatchNorm>("batch normalisation", batch_norm_names, name);
}
std::string_view format_as(Loss loss) { return loss_names[static_cast<size_t>(loss)]; }
std::string_view format_as(Optimizer optimizer) { return optimizer_names[static_cast<size_t>(optimizer)]; }
std::string_view format_as(Decay decay) { return decay_names[static_cast<size_t>(decay)]; }
std::string_view format_as(BatchNorm batch_norm) { return batch_norm_names[static_cast<size_t>(batch_norm)]; }

double TrainOptions::weight_decay_or_default() const {
  return weight_decay.value_or(optimizer == Optimizer::adamw ? 0.01 : 0);
}

double TrainOptions::learning_rate_at(uint64_t step) const {
  const auto part = [](uint64_t done, uint64_t all) {
    return static_cast<double>(done) / static_cast<double>(all);
  };
  if (step < warmup_steps) return learning_rate * part(step + 1, warmup_steps);
  if (decay == Decay::constant) return learning_rate;
  if (step >= total_steps) return 0;
  return learning_rate *
         (1 + std::cos(std::numbers::pi * part(step - warmup_steps, total_steps - warmup_steps))) / 2;
}

void TrainOptions::validate() const {
  layout.validate();
  const std::pair<const char*, double> amounts[] = {{"learning rate", learning_rate},
                                                    {"momentum", momentum},
                                                    {"epsilon", epsilon},
                                                    {"weight decay", weight_decay_or_default()},
                                                    {"clipping norm", clip_norm}};
  for (const auto& [name, amount] : amounts)
    check(std::isfinite(amount) && amount >= 0, "the {} must be a finite number from 0, not {}", name,
          amount);
  for (double beta : {beta1, beta2}) check(beta >= 0 && beta < 1, "a beta must be in [0, 1), not {}", beta);
  check(momentum == 0 || optimizer == Optimizer::sgd, "momentum is for SGD; AdamW has its betas");
  check(decay == Decay::constant || total_steps > 0, "a cosine schedule needs the total number of steps");
  check(std::isfinite(loss_scale) && loss_scale > 0 && loss_scale_patience > 0,
        "the loss scale and its patience must be positive");
  check(timeout_seconds > 0, "the timeout must be positive");
  for (const Fault& fault : faults) {
    check(fault.rank >= 0 && fault.rank < layout.ranks, "a fault is set on rank {}, but there are {} ranks",
          fault.rank, layout.ranks);
    check(fault.kind == Fault::slow ? std::isfinite(fault.seconds) && fault.seconds >= 0
                                    : fault.step.has_value(),
          "a slow rank needs a time, and any other fault a step");
  }
}

}  // namespace actorflow
