// A report as text and as JSON.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "engine/check.hpp"
#include "engine/profile/tables.hpp"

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

std::string cell_json(const Cell& cell) {
  if (const auto* real = std::get_if<double>(&cell)) return nlohmann::json(*real).dump();
  if (const auto* integer = std::get_if<int64_t>(&cell)) return std::to_string(*integer);
  if (const auto* text = std::get_if<std::string_view>(&cell)) return json_string(*text);
  return cell == Cell() ? "null" : cell == Cell(true) ? "true" : "false";
}

bool is_blank(const Cell& cell) {
  return std::visit([]<class T>(const T& value) { return value == T{}; }, cell);
}

std::string table_text(const ProfileTables::Table& table, size_t top) {
  const std::vector<size_t> rows = ProfileTables::shown_rows(table, top);
  std::vector<std::string> lines(rows.size() + 1);
  for (const ProfileTables::Column& column : table.columns) {
    const bool says_nothing =
        &column != table.columns.data() && column.key != "to" &&
        std::ranges::all_of(rows, [&](size_t row) { return is_blank(column.cell(row)); });
    if (column.heading.empty() || says_nothing) continue;
    std::vector<std::string> cells{std::string(column.heading)};
    for (size_t row : rows) cells.push_back(cell_text(column.key, column.cell(row)));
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

void append_fields(std::string& json, const ProfileTables::Table& table, size_t row,
                   std::string_view separator) {
  for (const ProfileTables::Column& column : table.columns)
    fmt::format_to(std::back_inserter(json), "{}\"{}\": {}", &column == table.columns.data() ? "" : separator,
                   column.key, cell_json(column.cell(row)));
}

std::string texts_json(std::vector<std::string> texts) {
  for (std::string& text : texts) text = json_string(text);
  return fmt::format("[{}]", fmt::join(texts, ", "));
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

std::string ProfileTables::json(size_t max_rows) const {
  std::string json = "{\n  ";
  append_fields(json, summary, 0, ",\n  ");
  if (!summary.columns.empty()) json += ",\n  ";
  for (const Table& table : tables) {
    json += fmt::format("\"{}\": [", table.key);
    for (std::string_view opening = "\n    {"; size_t row : shown_rows(table, max_rows)) {
      json += std::exchange(opening, ",\n    {");
      append_fields(json, table, row, ", ");
      json += '}';
    }
    json += "],\n  ";
  }
  return json +
         fmt::format("\"notes\": {},\n  \"findings\": {}\n}}\n", texts_json(notes), texts_json(findings));
}

std::string json_string(std::string_view text) {
  if (std::ranges::all_of(text,
                          [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '<'; }))
    return fmt::format("\"{}\"", text);
  std::string quoted;
  for (char c : nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace))
    quoted += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return quoted;
}

}  // namespace actorflow
