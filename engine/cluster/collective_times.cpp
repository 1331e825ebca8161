#include "engine/cluster/collective_times.hpp"

#include <re2/re2.h>

#include <cmath>

#include "engine/check.hpp"
#include "engine/cluster/nccl_log.hpp"
#include "engine/cluster/times_table.hpp"
#include "engine/files/file.hpp"

namespace actorflow {
namespace {

std::vector<std::string> lines_of(std::string_view text) {
  static const RE2 next_line(R"(([^\r\n]+))", RE2::Latin1);
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; text.starts_with(mark))
    text.remove_prefix(mark.size());
  std::vector<std::string> lines;
  for (std::string line; RE2::FindAndConsume(&text, next_line, &line);) lines.push_back(line);
  return lines;
}

void complete(CollectiveTimes& times, const CollectiveTimes& given) {
  if (times.kind && given.kind)
    check(times.kind == given.kind, "it holds times of {}, but the collective is given as {}", *times.kind,
          *given.kind);
  if (!times.kind) times.kind = given.kind;
  check(times.kind.has_value(), "the collective must be given, since the file does not show which it is");
  if (times.ranks == 0) times.ranks = given.ranks;
  check(times.ranks >= 2, "the number of ranks must be given, and be at least 2");
  if (given.devices_per_host != 0) times.devices_per_host = given.devices_per_host;
  for (const auto& [bytes, time_us] : times.rows)
    check(bytes >= 0 && time_us > 0 && std::isfinite(time_us + bytes), "{} bytes cannot take {} us", bytes,
          time_us);
}

}  // namespace

std::vector<CollectiveTimes> parse_collective_times(std::string_view text, const CollectiveTimes& given) {
  const auto lines = lines_of(text);
  auto found = parse_nccl_log(lines, given);
  if (found.empty()) found = parse_times_table(lines);
  check(!found.empty(), "it holds neither results of nccl-tests nor lines of bytes,time_us");
  for (CollectiveTimes& times : found) complete(times, given);
  return found;
}

std::vector<CollectiveTimes> read_collective_times(const std::filesystem::path& path,
                                                   const CollectiveTimes& given) {
  const std::string text = read_whole_file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return parse_collective_times(text, given); });
}

CollectiveKind collective_spelled(std::string name) {
  static const RE2 ending("_perf.*"), words("^(all|reduce)[-_ ]?(reduce|gather|scatter)$"),
      pairs("^all[-_ ]?(to|2)[-_ ]?all$");
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  RE2::Replace(&name, ending, "");
  RE2::Replace(&name, words, R"(\1-\2)");
  RE2::Replace(&name, pairs, "all-to-all");
  return collective_named(name);
}

}  // namespace actorflow
