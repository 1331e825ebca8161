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
  if (step >= total_steps) return 0;
  return learning_rate *
         (1 + std::cos(std::numbers::pi * part(step - warmup_steps, total_steps - warmup_steps))) / 2;
}

void TrainOptions::validate() const {
  layout.validate();
  for_each_train_option(*this, [](const auto& field, const OptionRow& row) { check_range(field, row); });
  check(momentum == 0 || optimizer == Optimizer::sgd, "momentum is for SGD; AdamW has its betas");
  check(decay == Decay::constant || total_steps > 0, "a cosine schedule needs the total number of steps");
  for (const Fault& fault : faults) {
    check(fault.rank >= 0 && fault.rank < layout.ranks, "a fault is set on rank {}, but there are {} ranks",
          fault.rank, layout.ranks);
    check(fault.kind == Fault::slow ? std::isfinite(fault.seconds) && fault.seconds >= 0
                                    : fault.step.has_value(),
          "a slow rank needs a time, and any other fault a step");
  }
}

}  // namespace actorflow
