#include "engine/options/dump_options.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <ranges>

#include "engine/check.hpp"
#include "engine/files/notes.hpp"

namespace actorflow {

Iterations Iterations::parse(const std::string& text) {
  static const RE2 all(R"(\s*all\s*)"), single(R"(\s*(\d+)\s*)"), range(R"(\s*(\d+)\s*-\s*(\d+)\s*)");
  Iterations iterations;
  if (RE2::FullMatch(text, all)) return iterations;
  iterations.text_ = text;
  iterations.ranges_.clear();
  bool is_valid = !text.empty();
  for (const auto piece : std::views::split(text, '|')) {
    const std::string_view part(piece.begin(), piece.end());
    auto& [first, last] = iterations.ranges_.emplace_back();
    const bool is_single = RE2::FullMatch(part, single, &first);
    if (is_single) last = first;
    is_valid &= is_single || (RE2::FullMatch(part, range, &first, &last) && first <= last);
  }
  check(is_valid, R"(iteration is "{}", but must be "all", or numbers and rising ranges such as "0|5-8")",
        text);
  return iterations;
}

bool Iterations::contains(uint64_t iteration) const {
  return std::ranges::any_of(
      ranges_, [&](auto range) { return range.first <= iteration && iteration <= range.second; });
}

void print_warning(const std::string& text) { print_note("actorflow: warning: " + text); }

bool DumpOptions::saves_md5() const {
  return saves_statistics() && std::ranges::count(statistic_category, "md5") != 0;
}

}  // namespace actorflow
