// A report as text and as JSON.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/check.hpp"
#include "engine/profile/report_json.hpp"

namespace actorflow {
namespace {

using Cell = ProfileTables::Cell;

std::string real_text(std::string_view key, double value) {
  if (key.ends_with("_ms"))
    return fmt::format("{:.{}f}", value, value != 0 && std::abs(value) < 0.01 ? 5 : 3);
  if (key.ends_with("share")) return fmt::format("{:.1f}%", 100 * value);
  if (key.ends_with("bytes"))
    return value < 1e6 ? fmt::format("{:.1f} kB", value / 1e3) : fmt::format("{:.1f} MB", value / 1e6);
  return fmt::format("{:.2f}", value);
}

// A name must not move the terminal's cursor.
std::string printable(std::string_view name) {
  std::string text(name);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

std::string cell_text(std::string_view key, const Cell& cell) {
  if (const auto* real = std::get_if<double>(&cell)) return real_text(key, *real);
  if (const auto* integer = std::get_if<int64_t>(&cell)) return std::to_string(*integer);
  if (const auto* text = std::get_if<std::string_view>(&cell)) return printable(*text);
  return cell == Cell(true) ? "yes" : "";
}

ReportJson cell_json(const Cell& cell) {
  const auto convert = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return ReportJson();
    } else {
      return ReportJson(value);
    }
  };
  return std::visit(convert, cell);
}

bool is_blank(const Cell& cell) {
  return std::visit([]<class T>(const T& value) { return value == T{}; }, cell);
}

std::string table_text(const ProfileTables::Table& table, size_t top) {
  const std::vector<size_t> rows = ProfileTables::shown_rows(table, top);
  std::vector<std::string> lines(rows.size() + 1);
  // A tree's first column is indented by it.
  const auto depth = std::ranges::find(table.columns, "depth", &ProfileTables::Column::key);
  for (const ProfileTables::Column& column : table.columns) {
    const bool says_nothing =
        &column != table.columns.data() && column.key != "to" &&
        std::ranges::all_of(rows, [&](size_t row) { return is_blank(column.cell(row)); });
    if (column.heading.empty() || says_nothing) continue;
    std::vector<std::string> cells{std::string(column.heading)};
    for (size_t row : rows) cells.push_back(cell_text(column.key, column.cell(row)));
    for (size_t line = 1;
         line < cells.size() && depth != table.columns.end() && &column == table.columns.data(); ++line)
      cells[line].insert(0, 2 * std::get<int64_t>(depth->cell(rows[line - 1])), ' ');
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    const bool is_text = std::holds_alternative<std::string_view>(column.cell(0));
    for (size_t line = 0; line < lines.size(); ++line)
      lines[line] +=
          is_text ? fmt::format("  {:<{}}", cells[line], width) : fmt::format("  {:>{}}", cells[line], width);
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  const std::string part =
      rows.size() < table.rows ? fmt::format(" (the top {} of {})", rows.size(), table.rows) : "";
  return fmt::format("{}{}\n{}\n\n", table.title, part, fmt::join(lines, "\n"));
}

ReportJson row_json(const ProfileTables::Table& table, size_t row) {
  ReportJson json = ReportJson::object();
  for (const ProfileTables::Column& column : table.columns) json[column.key] = cell_json(column.cell(row));
  return json;
}

}  // namespace

std::vector<size_t> ProfileTables::shown_rows(const Table& table, size_t count) {
  const auto weight = std::ranges::find(table.columns, table.weight, &Column::key);
  std::vector<size_t> rows(weight == table.columns.end() ? std::min(count, table.rows) : table.rows);
  std::iota(rows.begin(), rows.end(), 0);
  if (rows.size() <= count) return rows;
  std::ranges::nth_element(rows, rows.begin() + static_cast<ptrdiff_t>(count), {},
                           [&](size_t row) { return std::pair(-std::get<double>(weight->cell(row)), row); });
  rows.resize(count);
  std::ranges::sort(rows);
  return rows;
}

std::string ProfileTables::text(size_t top) const {
  std::string text;
  for (const std::string& note : notes) text += note + "\n";
  for (const Column& column : summary.columns) {
    const Cell cell = column.cell(0);
    if (!column.heading.empty() && !is_blank(cell))
      text += fmt::format("{:<14}{:>12}{}\n", column.heading, cell_text(column.key, cell),
                          column.key.ends_with("_ms") ? " ms" : "");
  }
  if (!text.empty()) text += "\n";
  for (const Table& table : tables) {
    // A lone rank has nothing to be set against.
    if (table.rows > (table.key == "ranks" ? 1 : 0) && top > 0)
      text += table_text(table, table.key == "what_if" ? SIZE_MAX : top);
  }
  if (!findings.empty()) text += "Findings\n";
  for (size_t number = 1; const std::string& finding : findings)
    text += fmt::format("  {}. {}\n", number++, printable(finding));
  return text;
}

std::string ProfileTables::json() const { return json_text(report_json(*this), 2) + "\n"; }

ReportJson report_json(const ProfileTables& report, size_t max_rows) {
  ReportJson json = row_json(report.summary, 0);
  for (const ProfileTables::Table& table : report.tables) {
    ReportJson rows = ReportJson::array();
    for (size_t row : ProfileTables::shown_rows(table, max_rows)) rows.push_back(row_json(table, row));
    json[table.key] = std::move(rows);
  }
  json["notes"] = report.notes;
  json["findings"] = report.findings;
  return json;
}

}  // namespace actorflow
