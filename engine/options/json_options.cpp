#include "engine/options/json_options.hpp"

#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/options/model_option_table.hpp"

namespace actorflow {
namespace {

template <class Field>
void read_option(Field& field, const OptionRow& row, const nlohmann::json& value) {
  if constexpr (std::is_enum_v<Field>) {
    field = choice_named<Field>(row, value.get<std::string>());
  } else {
    field = value.get<Field>();
    // The library would cut 1.5 to 1, and wrap -1 round.
    if constexpr (std::is_integral_v<Field>)
      check(nlohmann::json(field).dump() == value.dump(), "it cannot be {}", value.dump());
  }
}

void read_option(std::optional<int>& field, const OptionRow& row, const nlohmann::json& value) {
  read_option(field.emplace(), row, value);
}

// One number stands for a size that has a name.
void read_option(std::map<std::string, Shape>& field, const OptionRow& row, const nlohmann::json& value) {
  for (const auto& [name, sizes] : value.get<std::map<std::string, nlohmann::json>>()) {
    Shape& shape = field[name];
    for (const nlohmann::json& size : sizes) read_option(shape.emplace_back(), row, size);
  }
}

}  // namespace

ModelOptions model_options_from_json(std::string_view text) {
  const auto object =
      in_context([] { return "the options are not JSON"; }, [&] { return nlohmann::json::parse(text); });
  check(object.is_object(), "the options must be a JSON object");
  ModelOptions options;
  std::set<std::string_view> keywords;
  for_each_model_option(options, [&](auto& field, const OptionRow& row) {
    keywords.insert(row.keyword);
    if (const auto given = object.find(row.keyword); given != object.end() && !given->is_null()) {
      in_context([&] { return fmt::format("the option '{}'", row.keyword); },
                 [&] { read_option(field, row, *given); });
    }
  });
  for (const auto& [key, value] : object.items())
    check(keywords.contains(key), "'{}' is not an option; those are {}", key, fmt::join(keywords, ", "));
  return options;
}

}  // namespace actorflow
