#include "engine/cluster/nccl_log.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/check.hpp"
#include "engine/multiples.hpp"

namespace actorflow {
namespace {

struct Result {
  double bytes = 0, time_us = 0, rate = 0, bus_rate = 0;
  bool reduces = false, has_root = false;
  /// Whether the test checked its values, out of place and in place.
  bool is_checked = false, is_checked_in_place = false;
};

// Size, count and type. Then, by version and test, a reduction and a root. Then a time, two bandwidths, the
// errors and any further columns, out of place and again in place.
std::optional<Result> parse_result(std::string_view line) {
  static const RE2 whole(R"(\s*(\d+)\s+\d+\s+[a-z]\w*(?:\s+([a-z]+))?((?:\s+(?:-?\d[\d.eE+-]*|N/A)){4,}?))"
                         R"((?:\s+\d+-\d+-\d+\s+\d+:[\d:]+)?\s*)");
  static const RE2 next_cell(R"((\S+))"), number("(.*)");
  Result result;
  std::string_view reduction, rest;
  if (!RE2::FullMatch(line, whole, &result.bytes, &reduction, &rest)) return std::nullopt;
  std::vector<std::string_view> all;
  for (std::string_view cell; RE2::FindAndConsume(&rest, next_cell, &cell);) all.push_back(cell);
  const bool shows_root = all[0] == "-1" || all.size() % 2 == 1;
  const auto cells = std::span(all).subspan(shows_root ? 1 : 0),
             last = cells.last(cells.size() >= 6 ? cells.size() / 2 : cells.size());
  if (!RE2::FullMatch(last[0], number, &result.time_us) || !RE2::FullMatch(last[1], number, &result.rate) ||
      !RE2::FullMatch(last[2], number, &result.bus_rate))
    return std::nullopt;
  result.reduces = !reduction.empty() && reduction != "none";
  result.has_root = shows_root && all[0] != "-1";
  result.is_checked = last.size() > 3 && last.size() < cells.size() && cells[3] != "N/A";
  result.is_checked_in_place = result.is_checked && last[3] != "N/A";
  return result;
}

// Older versions do not name the test. Its columns and the ratio of its two bandwidths mostly give it away.
CollectiveKind shown_kind(const Result& result, int ranks) {
  const auto has_ratio = [&](CollectiveKind kind) {
    // Both bandwidths are printed to two decimals.
    return result.rate >= 0.1 && std::abs(bus_gb_per_s(kind, result.rate * 1e3, ranks, 1) - result.bus_rate) <
                                     0.02 + 0.002 * result.rate;
  };
  // All-to-all and send-receive are the tests that cannot check their values in place.
  const bool is_pairwise = result.is_checked && !result.is_checked_in_place;
  if (result.has_root) {
    if (!result.reduces && has_ratio(CollectiveKind::broadcast)) return CollectiveKind::broadcast;
  } else if (result.reduces) {
    for (CollectiveKind kind : {CollectiveKind::all_reduce, CollectiveKind::reduce_scatter}) {
      if (!is_pairwise && has_ratio(kind)) return kind;
    }
  } else if (has_ratio(CollectiveKind::all_gather)) {
    check(result.is_checked,
          "the collective must be given, since all-gather and all-to-all print the same lines without their "
          "checks");
    return is_pairwise ? CollectiveKind::all_to_all : CollectiveKind::all_gather;
  }
  fail("the collective must be given, since its results fit none that is modelled on {} ranks", ranks);
}

struct Test {
  std::string name;
  /// Of the first group, where the ranks are split into several.
  std::optional<int> group;
  std::set<int> ranks;
  std::set<std::string> hosts;
  std::vector<Result> results;

  CollectiveTimes times(const CollectiveTimes& given) const {
    CollectiveTimes times{.ranks = given.ranks != 0 ? given.ranks : static_cast<int>(ranks.size())};
    if (!hosts.empty()) times.devices_per_host = static_cast<int>(divide_up(times.ranks, std::ssize(hosts)));
    const Result& fastest = *std::ranges::max_element(results, {}, &Result::rate);
    if (!name.empty()) {
      times.kind = collective_spelled(name);
    } else if (!given.kind && times.ranks >= 2) {
      times.kind = shown_kind(fastest, times.ranks);
    } else if (!given.kind) {
      fail("the number of ranks must be given, and be at least 2");
    }
    // The first version printed milliseconds.
    const bool is_in_ms = std::abs(transfer_us(fastest.bytes, fastest.rate) / fastest.time_us - 1000) < 100;
    for (const Result& result : results)
      times.rows.push_back({result.bytes, result.time_us * (is_in_ms ? 1000 : 1)});
    return times;
  }
};

}  // namespace

std::vector<CollectiveTimes> parse_nccl_log(std::span<const std::string> lines,
                                            const CollectiveTimes& given) {
  // What mpirun and srun put before a rank's lines.
  static const RE2 tag(R"(^(\[[\d,]+\]<std\w+>:|\s*\d+: ))");
  static const RE2 title(R"(#\s*Collective test (starting|concluded):\s*(?:\S*/)?(\w+))"),
      settings(R"(#\s*nThread\s)");
  static const RE2 rank(R"(#\s*Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?.*?\bon\s+(\S+)\s+device)");
  std::vector<Test> tests(1);
  const auto next_test = [&]() -> Test& {
    return tests.back().results.empty() ? tests.back() : tests.emplace_back();
  };
  for (std::string line : lines) {
    RE2::Replace(&line, tag, "");
    std::string event, name, host;
    std::optional<int> group;
    int index = 0;
    if (RE2::PartialMatch(line, title, &event, &name)) {
      (event == "starting" ? next_test() : tests.back()).name = name;
    } else if (RE2::PartialMatch(line, settings)) {
      next_test();
    } else if (RE2::PartialMatch(line, rank, &index, &group, &host)) {
      Test& test = next_test();
      if (test.ranks.empty()) test.group = group;
      if (group != test.group) continue;
      test.ranks.insert(index);
      test.hosts.insert(host);
    } else if (const auto result = parse_result(line); result && result->bytes > 0) {
      tests.back().results.push_back(*result);
    }
  }
  std::vector<CollectiveTimes> found;
  for (const Test& test : tests) {
    if (!test.results.empty()) found.push_back(test.times(given));
  }
  return found;
}

}  // namespace actorflow
