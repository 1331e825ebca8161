// Turns the rows of an option table (engine/options/option_row.hpp) into keywords.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "engine/options/model_option_table.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {

/// Returns whether the value has a type that the field takes.
template <class Field>
bool set_option(Field& field, const OptionRow& row, nb::handle value) {
  if constexpr (std::is_enum_v<Field>) {
    std::string name;
    if (!nb::try_cast(value, name)) return false;
    field = choice_named<Field>(row, name);
    return true;
  } else {
    return nb::try_cast(value, field);
  }
}

/// Gives a class the list `keywords` and the method `set(keyword, value)`, from `table(options, row)`.
template <class Options>
void bind_keywords(nb::class_<Options>& type, auto table) {
  std::vector<std::string_view> keywords;
  Options defaults;
  table(defaults, [&](auto& /*field*/, const OptionRow& row) { keywords.push_back(row.keyword); });
  type.attr("keywords") = keywords;
  type.def("set", [table](Options& options, std::string_view keyword, nb::handle value) {
    bool is_set = false;
    table(options, [&](auto& field, const OptionRow& row) {
      if (row.keyword == keyword) is_set = set_option(field, row, value);
    });
    if (!is_set)
      throw nb::type_error(
          fmt::format("the option '{}' cannot be {}", keyword, nb::repr(value).c_str()).c_str());
  });
}

}  // namespace actorflow::python
