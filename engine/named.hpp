#pragma once

#include <algorithm>
#include <span>

#include "engine/check.hpp"

namespace actorflow {

/// The enumerator at the place of `name` among `names`. Fails with the names that are allowed.
template <class Enum>
Enum enum_named(std::string_view what, std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  check(found != names.end(), "{} '{}' is not one of {}", what, name, fmt::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace actorflow
