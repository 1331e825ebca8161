#include "engine/collective/kinds.hpp"

#include <vector>

#include "engine/named.hpp"

namespace actorflow {

std::optional<CollectiveKind> collective_of_operator(std::string_view op) {
  const auto row = std::ranges::find_if(collective_table, [&](const CollectiveRow& candidate) {
    return std::ranges::count(candidate.operators, op) > 0;
  });
  if (op.empty() || row == collective_table.end()) return std::nullopt;
  return static_cast<CollectiveKind>(row - collective_table.begin());
}

CollectiveKind collective_named(std::string_view name) {
  static_assert(&row_of(CollectiveKind::transfer) == &collective_table.back());
  std::vector<std::string_view> names;
  for (const CollectiveRow& row : std::span(collective_table).first(collective_table.size() - 1))
    names.push_back(row.name);
  return enum_named<CollectiveKind>("collective", names, name);
}

}  // namespace actorflow
