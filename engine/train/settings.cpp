#include "engine/train/settings.hpp"

#include <fmt/ranges.h>
#include "engine/check.hpp"
#include "engine/options/model_option_table.hpp"

namespace actorflow {
namespace {

template <class Field>
std::string text_of(const Field& field, const OptionRow& row) {
  if constexpr (std::is_enum_v<Field>) {
    return std::string(row.choices[static_cast<size_t>(field)]);
  } else {
    return fmt::format("{}", field);
  }
}

template <class Field>
std::string text_of(const std::optional<Field>& field, const OptionRow& row) {
  return field ? text_of(*field, row) : "none";
}

}  // namespace

Settings settings_of(TrainOptions training, const ModelOptions& model, OptionEffect effect) {
  // Giving the default is no change.
  training.weight_decay = training.weight_decay_or_default();
  Settings settings;
  const auto record = [&](const auto& field, const OptionRow& row) {
    if (row.effect < effect) return;
    std::string& text = settings[std::string(row.name())];
    text += (text.empty() ? "" : " ") + text_of(field, row);
  };
  for_each_train_option(training, record);
  for_each_model_option(model, record);
  if (training.decay != Decay::constant)
    settings["schedule"] += fmt::format(" to step {}", training.total_steps);
  return settings;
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
