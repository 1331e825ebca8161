#include "engine/cluster/times_table.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/check.hpp"

namespace actorflow {
namespace {

using Cells = std::vector<std::string>;
using Units = std::map<std::string, double>;

// Bare prefixes are binary, as in the flags of nccl-tests.
const Units bytes_in{{"b", 1},        {"byte", 1},   {"bytes", 1},    {"k", 0x1p10},
                     {"m", 0x1p20},   {"g", 0x1p30}, {"kib", 0x1p10}, {"mib", 0x1p20},
                     {"gib", 0x1p30}, {"kb", 1e3},   {"mb", 1e6},     {"gb", 1e9}};
const Units us_in{{"ns", 1e-3},          {"nsec", 1e-3},      {"nanoseconds", 1e-3}, {"us", 1},
                  {"usec", 1},           {"microseconds", 1}, {"ms", 1e3},           {"msec", 1e3},
                  {"milliseconds", 1e3}, {"s", 1e6},          {"sec", 1e6},          {"seconds", 1e6}};

bool is_comment(std::string_view line) { return RE2::PartialMatch(line, R"(^[\s"]*#)"); }
bool is_number(std::string_view cell) { return RE2::PartialMatch(cell, R"(^[-+]?[.,]?\d)"); }

// The first of these that most lines have. Otherwise a space, for columns that are only aligned.
char delimiter_of(std::span<const std::string> lines) {
  const auto has_digits = [](const std::string& line) {
    return !is_comment(line) && RE2::PartialMatch(line, R"(^[\W_]*\d|\d[\W_]*$|[,;|\t][ "]*\d)");
  };
  for (char delimiter : {';', '|', '\t', ','}) {
    const auto has_it = [&](const std::string& line) {
      return has_digits(line) &&
             RE2::PartialMatch(line, fmt::format(R"([^\s{0}] *[{0}]+\s*[^\s{0}])", delimiter));
    };
    if (2 * std::ranges::count_if(lines, has_it) >=
        std::max<int64_t>(1, std::ranges::count_if(lines, has_digits)))
      return delimiter;
  }
  return ' ';
}

Cells cells_of(std::string line, char delimiter) {
  RE2::GlobalReplace(&line, R"([\x{a0}\x{202f}])", " ");
  RE2::Replace(&line, R"(^\s*#+)", "");
  if (delimiter == ' ') {
    // A name keeps its unit, as in `Avg Latency (us)`.
    RE2::GlobalReplace(&line, R"((?i)\b(avg|mean|min|max|msg|message) |([^\s)]) ([(\[]))", R"(\1\2_\3)");
    RE2::GlobalReplace(&line, R"(\s+)", " ");
    RE2::Replace(&line, "^ ", "");
  }
  Cells cells(1);
  for (bool is_quoted = false; char letter : line) {
    is_quoted ^= letter == '"';
    if (letter == delimiter && !is_quoted) {
      cells.emplace_back();
    } else if (letter != '"') {
      cells.back() += letter;
    }
  }
  for (std::string& cell : cells) RE2::GlobalReplace(&cell, R"(^\s+|\s+$)", "");
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// In lower case, with a space on either side of each word: `timeUs` and `Time (µs)` become ` time us `.
std::string words_of(std::string name) {
  RE2::GlobalReplace(&name, "([a-z]{2})([A-Z])", R"(\1 \2)");
  RE2::GlobalReplace(&name, R"([\x{b5}\x{3bc}])", "u");
  RE2::GlobalReplace(&name, "/s", " per s");
  RE2::GlobalReplace(&name, "[^a-zA-Z]+", " ");
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return " " + name + " ";
}

bool has_word(const std::string& name, std::string_view choices) {
  return RE2::PartialMatch(words_of(name), fmt::format(" ({}) ", choices));
}

// Empty if the name has none.
std::string unit_of(const std::string& name, const Units& units) {
  const auto found =
      std::ranges::find_if(units, [&](const auto& unit) { return has_word(name, unit.first); });
  return found == units.end() ? "" : found->first;
}

bool names_rate(const std::string& name) { return has_word(name, R"(per|\w*bw|bandwidth|throughput|\w+ps)"); }
bool names_size(const std::string& name) {
  return (has_word(name, R"(\w*size|\w*bytes)") || unit_of(name, bytes_in).size() > 1) && !names_rate(name) &&
         !has_word(name, "world|worldsize|group|comm|batch|elements?|count|bits");
}
bool names_time(const std::string& name) {
  return (has_word(name, "time|latency|duration|elapsed") || !unit_of(name, us_in).empty()) &&
         !names_rate(name) && !has_word(name, "std|stdev|stddev");
}
bool names_kind(const std::string& name) {
  return RE2::FullMatch(words_of(name), " +(collective|coll|operation|test|benchmark)( name)? +");
}
bool names_ranks(const std::string& name) {
  return RE2::FullMatch(words_of(name), " +((n|num) ?)?(ranks|gpus|world ?size) +");
}

// A line under the header, such as `(B) (us)` or `B,us`.
bool gives_units(const std::string& line, const Cells& cells) {
  return RE2::PartialMatch(line, R"(^[\s",;|]*[(\[])") ||
         std::ranges::any_of(cells, [](const std::string& cell) { return us_in.contains(cell); });
}

// A lone number is a row that lacks its time, and no title.
bool is_bare_row(const Cells& cells) {
  return !cells.empty() && is_number(cells[0]) &&
         (cells.size() > 1 || RE2::FullMatch(cells[0], R"(\d+[,;]?)"));
}

class Table {
 public:
  explicit Table(std::span<const std::string> lines) : delimiter_(delimiter_of(lines)) {
    for (const std::string& line : lines) {
      for (const std::string& cell : is_comment(line) ? Cells() : cells_of(line, delimiter_)) {
        has_decimal_commas_ |=
            RE2::FullMatch(cell, R"([\d. ]*\d,(\d\d?|\d{4,})|(0|\d{4,}),\d+|[\d.]+\.\d{3},\d+)");
        has_decimal_points_ |=
            RE2::FullMatch(cell, R"([\d, ]*\d\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+|[\d,]+,\d{3}\.\d+)");
      }
    }
    for (const std::string& line : lines)
      in_context([&] { return fmt::format("the line '{}'", line); }, [&] { read(line); });
  }

  std::vector<CollectiveTimes> found;

 private:
  void read(const std::string& line) {
    const Cells cells = cells_of(line, delimiter_);
    if (RE2::FullMatch(line, R"([-=+:|,;"\s]*|\s*```\w*)")) return;
    const bool has_numbers = std::ranges::any_of(cells, is_number);
    if (!has_numbers && std::ranges::any_of(cells, names_size) && std::ranges::any_of(cells, names_time) &&
        cells.size() > 1) {
      header_ = cells;
    } else if (is_comment(line)) {
      return;
    } else if (!has_numbers && cells.size() == header_.size() && gives_units(line, cells)) {
      for (size_t column = 0; column < cells.size(); ++column) header_[column] += " " + cells[column];
    } else if (header_.empty() && found.empty() && !is_bare_row(cells)) {
      // A title, unless rows with no header follow it. Then it may be a header that means something else.
      unknown_header_ = cells.size() > 1 && !(delimiter_ == ' ' && cells.size() > 2) ? line : "";
    } else {
      add_row(cells);
    }
  }

  void add_row(const Cells& cells) {
    check(!header_.empty() || unknown_header_.empty(),
          "its header '{}' names no size and time, such as bytes,time_us", unknown_header_);
    const Cells header = header_.empty() ? Cells{"bytes", "time_us"} : header_;
    check(cells.size() <= header.size(), "it has {} cells, for the columns {}", cells.size(),
          fmt::join(header, ", "));
    const auto cell = [&](size_t column) { return column < cells.size() ? cells[column] : ""; };
    CollectiveTimes key;
    if (const auto column = find_column(header, names_kind)) key.kind = collective_spelled(cell(*column));
    if (const auto column = find_column(header, names_ranks))
      check(RE2::FullMatch(cell(*column), R"((\d+)(?:[.,]0)?)", &key.ranks), "'{}' is not a number of ranks",
            cell(*column));
    auto times = std::ranges::find_if(found, [&](const CollectiveTimes& other) {
      return other.kind == key.kind && other.ranks == key.ranks;
    });
    if (times == found.end()) times = found.insert(times, key);

    const size_t size = find_column(header, names_size).value(),
                 time = find_column(header, names_time).value();
    // The columns of nccl-tests have their units on a line of their own, which copies often leave out.
    const bool is_from_nccl =
        std::ranges::any_of(header, [](const std::string& name) { return has_word(name, "algbw|busbw"); });
    times->rows.push_back(
        {bytes(cell(size), header[size]), microseconds(cell(time), header[time], is_from_nccl)});
  }

  // Among several, that of the in-place mean, which nccl-tests prints last.
  static std::optional<size_t> find_column(const Cells& header, bool (*fits)(const std::string&)) {
    std::vector<size_t> columns;
    for (size_t column = 0; column < header.size(); ++column) {
      if (fits(header[column])) columns.push_back(column);
    }
    for (const char* words : {"in ?place|ip", "avg|average|mean", "median", "bytes"}) {
      const auto lacks = [&](size_t column) { return !has_word(header[column], words); };
      if (!std::ranges::all_of(columns, lacks)) std::erase_if(columns, lacks);
    }
    if (columns.empty()) return std::nullopt;
    for (size_t column : columns)
      check(header[column] == header[columns.back()],
            "either of the columns '{}' and '{}' could be meant, so remove one", header[column],
            header[columns.back()]);
    return columns.back();
  }

  double bytes(const std::string& cell, const std::string& column) const {
    const auto [count, unit] = quantity(cell, column, bytes_in);
    const double bytes = count * (unit.empty() ? 1 : bytes_in.at(unit));
    if (unit.size() == 2) {
      // Only 33.554432 MB and its like are sure to be decimal.
      const double binary = count * bytes_in.at(unit.substr(0, 1));
      check(count == 0 || binary != std::round(binary),
            "'{}' under '{}' may be {:.0f} or {:.0f} bytes, so give bytes, KiB, MiB or GiB", cell, column,
            bytes, binary);
    }
    check(bytes != count || bytes == std::round(bytes),
          "'{}' is not a whole number of bytes, so give the unit of '{}'", cell, column);
    return std::round(bytes);
  }

  double microseconds(const std::string& cell, const std::string& column, bool may_lack_unit) const {
    const auto [count, unit] = quantity(cell, column, us_in);
    check(may_lack_unit || !unit.empty(), "the column '{}' needs a unit, as in time_us or time_ms", column);
    return count * (unit.empty() ? 1 : us_in.at(unit));
  }

  // A cell's number, and its own unit or else its column's.
  std::pair<double, std::string> quantity(const std::string& cell, const std::string& column,
                                          const Units& units) const {
    std::string digits, suffix;
    const bool is_quantity =
        RE2::FullMatch(cell, R"((\+?[.,]?\d[\d.,' _]*(?:[eE][-+]?\d+)?)\s*(\pL*))", &digits, &suffix);
    const std::string unit = unit_of(suffix.empty() ? column : suffix, units);
    check(is_quantity && (suffix.empty() || !unit.empty()), "'{}' is not a number, as '{}' needs", cell,
          column);
    return {number(digits), unit};
  }

  double number(const std::string& cell) const {
    std::string digits = cell;
    RE2::GlobalReplace(&digits, "[' _]", "");
    // With one mark before three digits, only the table's other numbers can tell which kind of mark it is.
    if (std::string mark; RE2::FullMatch(digits, R"([1-9]\d{0,2}([.,])\d{3})", &mark)) {
      const bool is_plain = !has_decimal_commas_ && (has_decimal_points_ || delimiter_ == ',' || mark == ".");
      check(is_plain || (has_decimal_commas_ && !has_decimal_points_),
            "the mark in '{}' may be for decimals or for thousands, so write decimal points and no thousands",
            cell);
      std::erase(digits, is_plain ? ',' : '.');
    }
    for (char mark : {',', '.'}) {
      if (RE2::FullMatch(
              cell, fmt::format(R"([1-9]\d{{0,2}}[{0}]\d{{3}}(([{0}]\d{{3}})+|([{0}]\d{{3}})*[^\d{0}]\d+) *)",
                                mark)))
        std::erase(digits, mark);
    }
    std::ranges::replace(digits, ',', '.');
    double value = 0;
    check(RE2::FullMatch(digits, "(.*)", &value), "'{}' is not a number", cell);
    return value;
  }

  char delimiter_;
  bool has_decimal_commas_ = false, has_decimal_points_ = false;
  Cells header_;
  std::string unknown_header_;
};

}  // namespace

std::vector<CollectiveTimes> parse_times_table(std::span<const std::string> lines) {
  return Table(lines).found;
}

}  // namespace actorflow
