#include "cli/option_flags.hpp"

#include <charconv>

namespace actorflow::cli {
namespace {

Shape parse_shape(const std::string& text) {
  Shape shape;
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    if (!shape.empty() && (*next == 'x' || *next == ',')) ++next;
    const auto [rest, error] = std::from_chars(next, end, shape.emplace_back());
    check(error == std::errc{} && shape.back() >= 0, "'{}' is not a shape such as 1x3x224x224", text);
    next = rest;
  }
  return shape;
}

}  // namespace

std::map<std::string, std::string> by_name(const std::vector<std::string>& assignments,
                                           std::string_view usage, bool splits_at_last) {
  std::map<std::string, std::string> values;
  for (const std::string& text : assignments) {
    const size_t sign = splits_at_last ? text.rfind('=') : text.find('=');
    check(sign != std::string::npos && sign > 0, "'{}' should read {}", text, usage);
    check(values.emplace(text.substr(0, sign), text.substr(sign + 1)).second, "'{}' is given twice",
          text.substr(0, sign));
  }
  return values;
}

void OptionFlags::add(bool& field, const OptionRow& row) const {
  command_.add_flag(std::string(row.flag), field, std::string(row.help));
}

void OptionFlags::add(std::map<std::string, std::string>& field, const OptionRow& row) const {
  add_assignments(row, [&field](const std::string& name, const std::string& value) { field[name] = value; });
}

void OptionFlags::add(std::map<std::string, Shape>& field, const OptionRow& row) const {
  add_assignments(
      row, [&field](const std::string& name, const std::string& value) { field[name] = parse_shape(value); });
}

void OptionFlags::add(std::map<std::string, double>& field, const OptionRow& row) const {
  add_assignments(row, [&field, row](const std::string& name, const std::string& value) {
    check(CLI::detail::lexical_cast(value, field[name]), "{} needs a number, not '{}'", row.flag, value);
  });
}

void OptionFlags::add_assignments(
    const OptionRow& row,
    const std::function<void(const std::string& name, const std::string& value)>& set) const {
  const auto set_all = [set, form = row.form](const std::vector<std::string>& assignments) {
    for (const auto& [name, value] : by_name(assignments, form, true)) set(name, value);
  };
  command_
      .add_option_function<std::vector<std::string>>(std::string(row.flag), set_all, std::string(row.help))
      ->type_name(std::string(row.form))
      ->allow_extra_args(false)
      ->delimiter('\0');
}

}  // namespace actorflow::cli
