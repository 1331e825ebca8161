// Turns the rows of an option table (engine/options/option_row.hpp) into flags.
#pragma once

#include <CLI/App.hpp>
#include <map>
#include <optional>

#include "engine/options/model_option_table.hpp"
#include "engine/tensor/shape.hpp"

namespace actorflow::cli {

/// Adds a flag that takes one value, commas and all, and may be given again.
template <class List>
CLI::Option* add_repeatable(CLI::App& command, const std::string& name, List& list, const std::string& form,
                            const std::string& help) {
  return command.add_option(name, list, help)->type_name(form)->allow_extra_args(false)->delimiter('\0');
}

/// Adds a flag that takes a whole number from 0. CLI11 alone would wrap a negative one round.
template <class Count>
CLI::Option* add_count(CLI::App& command, const std::string& name, Count& count, const std::string& help) {
  const auto refuse_sign = [](const std::string& text) {
    return text.starts_with('-') ? "it cannot be negative" : std::string();
  };
  return command.add_option(name, count, help)->type_name("N")->check(refuse_sign);
}

/// Splits each `NAME=VALUE`. A path may hold an equals sign, and so may a node's name, so the caller says
/// which one splits.
std::map<std::string, std::string> by_name(const std::vector<std::string>& assignments,
                                           std::string_view usage, bool splits_at_last);

/// The `row` of an option table that adds each option's flag to a command. Parsing fills in the fields.
class OptionFlags {
 public:
  explicit OptionFlags(CLI::App& command) : command_(command) {}

  void operator()(auto& field, const OptionRow& row) const {
    if (!row.flag.empty()) add(field, row);
  }

 private:
  void add(bool& field, const OptionRow& row) const;
  void add(std::map<std::string, std::string>& field, const OptionRow& row) const;
  void add(std::map<std::string, Shape>& field, const OptionRow& row) const;
  void add(std::map<std::string, double>& field, const OptionRow& row) const;

  template <class Field>
  void add(Field& field, const OptionRow& row) const {
    const std::string flag(row.flag), help = help_for(field, row);
    CLI::Option* option = nullptr;
    if constexpr (std::is_enum_v<Field>) {
      const auto choose = [&field, row](const std::string& name) { field = choice_named<Field>(row, name); };
      option = command_.add_option_function<std::string>(flag, choose, help)
                   ->type_name(fmt::format("{}", fmt::join(row.choices, "|")));
    } else if constexpr (std::is_same_v<Field, std::string>) {
      option = command_.add_option(flag, field, help);
    } else if constexpr (std::ranges::range<Field>) {
      option = add_repeatable(command_, flag, field, "TEXT", help);
    } else if constexpr (std::is_unsigned_v<Field>) {
      option = add_count(command_, flag, field, help);
    } else {
      const bool is_real = std::is_floating_point_v<Field> || std::is_same_v<Field, std::optional<double>>;
      option = command_.add_option(flag, field, help)->type_name(is_real ? "X" : "N");
    }
    if (!row.form.empty()) option->type_name(std::string(row.form));
  }

  // A number that starts as 0 is off, or has a default that its help describes.
  template <class Field>
  static std::string help_for(const Field& field, const OptionRow& row) {
    if constexpr (std::is_enum_v<Field>) {
      return fmt::format("{} (default: {})", row.help, row.choices[static_cast<size_t>(field)]);
    } else if constexpr (std::is_arithmetic_v<Field>) {
      if (field != 0) return fmt::format("{} (default: {})", row.help, field);
    }
    return std::string(row.help);
  }

  void add_assignments(
      const OptionRow& row,
      const std::function<void(const std::string& name, const std::string& value)>& set) const;

  CLI::App& command_;
};

}  // namespace actorflow::cli
