#include "engine/cluster/link_fit.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "engine/check.hpp"
#include "engine/files/file.hpp"

namespace actorflow {
namespace {

// Training moves messages of about this size and more, so smaller ones count for less.
constexpr double full_weight_bytes = 32 << 20;

class TimesReader {
 public:
  void read(std::string_view line) {
    static const RE2 rank(R"(^#\s*Rank\s+(\d+)\s.*?\son\s+(\S+)\s+device)");
    static const RE2 pair(R"(^\x{feff}?[\s"]*([\d.]+)[ "]*[,;\t][ "]*([\d.eE+]+)[\s",;]*$)");
    static const RE2 cells(R"(^[^#]*[^\s",;#][ "]*[,;\t]|^[,;\t][ "]*\w)"), header("(?i)bytes");
    // Size, count, type, reduction and root, and then time, two bandwidths and errors, out of place and in.
    static const RE2 result(R"(^\s*(\d+)\s+\d+\s+\w+\s+(?:([a-z]+)\s+)?(?:-?\d+\s+)?(?:\S+\s+){4})"
                            R"(([\d.eE+]+)\s+([\d.]+)\s+([\d.]+)\s+\S+\s*$)");
    int index = 0;
    std::string host;
    CollectiveTimes::Row row{};
    if (RE2::PartialMatch(line, rank, &index, &host)) {
      ranks_.insert(index);
      hosts_.insert(host);
    } else if (RE2::PartialMatch(line, pair, &row.bytes, &row.time_us) ||
               RE2::PartialMatch(line, result, &row.bytes, &reduction_, &row.time_us, &rate_, &bus_rate_)) {
      check(row.time_us > 0 && std::isfinite(row.time_us + row.bytes), "{} bytes cannot take {} us",
            row.bytes, row.time_us);
      rows_.push_back(row);
    } else if (stray_.empty() && RE2::PartialMatch(line, cells) && !RE2::PartialMatch(line, header)) {
      stray_ = line;
    }
  }

  CollectiveTimes result(CollectiveTimes times) const {
    // nccl-tests prints all kinds of lines between its results, but a table should hold nothing else.
    check(stray_.empty() || rate_ > 0, "the line '{}' should read bytes,time_us", stray_);
    check(!rows_.empty(), "it holds neither results of nccl-tests nor lines of bytes,time_us");
    times.rows = rows_;
    if (times.ranks == 0) times.ranks = static_cast<int>(ranks_.size());
    check(times.ranks >= 2, "the number of ranks must be given, and be at least 2");
    if (times.devices_per_host == 0 && !hosts_.empty())
      times.devices_per_host = static_cast<int>(divide_up(times.ranks, std::ssize(hosts_)));
    if (!times.kind) times.kind = shown_kind(times.ranks);
    return times;
  }

 private:
  // Few versions name the test, but the ratio of its two bandwidths gives it away.
  CollectiveKind shown_kind(int ranks) const {
    const bool reduces = !reduction_.empty() && reduction_ != "none";
    for (CollectiveKind kind : {CollectiveKind::all_reduce,
                                reduces ? CollectiveKind::reduce_scatter : CollectiveKind::all_gather}) {
      if (rate_ > 0 && std::abs(bus_gb_per_s(kind, rate_ * 1e3, ranks, 1) / bus_rate_ - 1) < 0.05)
        return kind;
    }
    fail("the collective must be given, since the file does not show which it is");
  }

  std::set<int> ranks_;
  std::set<std::string> hosts_;
  std::vector<CollectiveTimes::Row> rows_;
  std::string reduction_, stray_;
  double rate_ = 0, bus_rate_ = 0;
};

double predicted_us(const Cluster& cluster, const CollectiveTimes& times, double bytes) {
  const Spread spread = Hosts(cluster, times.ranks, times.devices_per_host).spread();
  return collective_cost(cluster, times.kind.value(), bytes, spread).total_us();
}

double misfit(const Cluster& cluster, std::span<const CollectiveTimes> measurements) {
  double total = 0;
  for (const CollectiveTimes& times : measurements) {
    for (const auto& [bytes, time_us] : times.rows) {
      const double weight = std::min(1.0, (bytes + 1) / full_weight_bytes);
      total += weight * std::pow(std::log(predicted_us(cluster, times, bytes) / time_us), 2);
    }
  }
  return total;
}

// Hosts as large as those that were measured, and a network where there were several.
void make_room(Cluster& cluster, const CollectiveTimes& times) {
  cluster.host.devices = std::max<double>(cluster.host.devices, times.devices_per_host);
  const double per_host = times.devices_per_host > 0 ? times.devices_per_host : cluster.host.devices;
  if (times.ranks > per_host && cluster.network.adapters_per_host == 0)
    cluster.network = {per_host, cluster.host.link_bandwidth_gb_per_s, cluster.host.link_latency_us};
}

}  // namespace

CollectiveTimes parse_collective_times(std::string_view text, CollectiveTimes given) {
  TimesReader reader;
  static const RE2 next_line(R"(([^\r\n]+))", RE2::Latin1);
  for (std::string_view line; RE2::FindAndConsume(&text, next_line, &line);) reader.read(line);
  return reader.result(std::move(given));
}

CollectiveTimes read_collective_times(const std::filesystem::path& path, const CollectiveTimes& given) {
  const std::string text = read_whole_file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return parse_collective_times(text, given); });
}

double mean_error(const Cluster& cluster, const CollectiveTimes& times, double least_bytes) {
  double total = 0, count = 0;
  for (const auto& [bytes, time_us] : times.rows) {
    if (bytes < least_bytes) continue;
    total += std::abs(predicted_us(cluster, times, bytes) / time_us - 1);
    ++count;
  }
  return count > 0 ? total / count : 0;
}

// A search along each figure: the choice of algorithm puts kinks in the misfit, which would trip a gradient.
Cluster fit_links(Cluster cluster, std::span<const CollectiveTimes> measurements) {
  for (const CollectiveTimes& times : measurements) make_room(cluster, times);
  const std::array figures{&cluster.network.adapter_bandwidth_gb_per_s,
                           &cluster.host.switch_bandwidth_gb_per_s,
                           &cluster.host.link_bandwidth_gb_per_s,
                           &cluster.network.latency_us,
                           &cluster.host.switch_latency_us,
                           &cluster.host.link_latency_us};
  double best = misfit(cluster, measurements);
  // Only the best move of any one figure is made, or another would make up for its error.
  constexpr int reach = 128;
  for (double step = 1.03; step > 1.0001;) {
    std::pair<double*, double> move{};
    const double enough = best * (1 - 1e-3) - 1e-12;
    for (double* figure : figures) {
      const double before = *figure;
      for (int steps = -reach; steps <= reach; ++steps) {
        *figure = before * std::pow(step, steps);
        if (const double left = misfit(cluster, measurements); left < std::min(best, enough)) {
          best = left;
          move = {figure, *figure};
        }
      }
      *figure = before;
    }
    move.first != nullptr ? * move.first = move.second : step = std::pow(step, 0.1);
  }
  cluster.validate();
  return cluster;
}

}  // namespace actorflow
