// A profile as tables, so that the text, the JSON and the page name its columns once between them.
#pragma once

#include <functional>
#include <string_view>
#include <variant>

#include "engine/profile/profile.hpp"

namespace actorflow {

/// It refers to the records that it shows.
struct ProfileTables {
  /// The first is a value that does not apply.
  using Cell = std::variant<std::monostate, bool, int64_t, double, std::string_view>;

  /// The end of the key gives the unit: `_ms`, `bytes` or `share`.
  struct Column {
    std::string_view key;
    /// Empty for a column that only programs want.
    std::string_view heading;
    std::function<Cell(size_t row)> cell;
  };

  struct Table {
    std::string_view key;
    std::string title;
    size_t rows = 0;
    std::vector<Column> columns;
    /// Where rows must be left out, those that are largest in this column stay. With none, the first do.
    std::string_view weight;
  };

  explicit ProfileTables(const Profile& profile);
  explicit ProfileTables(const Comparison& comparison);

  std::string text(size_t top) const;
  std::string json() const;
  /// The rows to show, in their order.
  static std::vector<size_t> shown_rows(const Table& table, size_t count);

  /// Of one row.
  Table summary;
  std::vector<Table> tables;
  const std::vector<std::string>&notes, &findings;
};

}  // namespace actorflow
