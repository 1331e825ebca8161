#include "engine/options/train_options.hpp"

#include <cmath>
#include <numbers>

#include "engine/check.hpp"

namespace actorflow {
namespace {

template <class Field>
void check_range(const Field& field, const OptionRow& row) {
  if constexpr (std::is_arithmetic_v<Field>) {
    check(row.range.contains == nullptr || row.range.contains(static_cast<double>(field)),
          "the {} must be {}, not {}", row.name(), row.range.text, field);
  }
}

template <class Field>
void check_range(const std::optional<Field>& field, const OptionRow& row) {
  if (field) check_range(*field, row);
}

}  // namespace

double TrainOptions::weight_decay_or_default() const {
  return weight_decay.value_or(optimizer == Optimizer::adamw ? 0.01 : 0);
}

double TrainOptions::learning_rate_at(uint64_t step) const {
  const auto part = [](uint64_t done, uint64_t all) {
    return static_cast<double>(done) / static_cast<double>(all);
  };
  if (step < warmup_steps) return learning_rate * part(step + 1, warmup_steps);
  if (decay == Decay::constant) return learning_rate;
  if (step >= total_steps) return min_learning_rate;
  const double done = part(step - warmup_steps, total_steps - warmup_steps);
  const double left = decay == Decay::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return min_learning_rate + (learning_rate - min_learning_rate) * left;
}

void TrainOptions::validate() const {
  layout.validate();
  for_each_train_option(*this, [](const auto& field, const OptionRow& row) { check_range(field, row); });
  check(momentum == 0 || optimizer == Optimizer::sgd, "momentum is for SGD; AdamW has its betas");
  check(decay == Decay::constant || total_steps > 0, "a {} schedule needs the total number of steps",
        decay_names[static_cast<size_t>(decay)]);
  check(min_learning_rate == 0 || decay != Decay::constant, "--min-lr needs a cosine or a linear --schedule");
  check(min_learning_rate <= learning_rate, "the least learning rate, {}, is above the learning rate",
        min_learning_rate);
  check(label_smoothing == 0 || loss == Loss::cross_entropy,
        "label smoothing is for the loss 'cross-entropy'");
  for (const auto& [pattern, scale] : rate_scales)
    check(option_ranges::from_zero.contains(scale), "the rate of '{}' cannot be scaled by {}", pattern,
          scale);
  for (const Fault& fault : faults) {
    check(fault.rank >= 0 && fault.rank < layout.ranks, "a fault is set on rank {}, but there are {} ranks",
          fault.rank, layout.ranks);
    check(fault.kind == Fault::slow ? std::isfinite(fault.seconds) && fault.seconds >= 0
                                    : fault.step.has_value(),
          "a slow rank needs a time, and any other fault a step");
  }
}

}  // namespace actorflow
