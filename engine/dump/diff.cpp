#include "engine/dump/diff.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "engine/check.hpp"
#include "engine/dump/assembly.hpp"
#include "engine/dump/comparison.hpp"
#include "engine/dump/index.hpp"

namespace actorflow {
namespace {

// One iteration of one graph: a rank's, or for a training job those of all its ranks.
using Snapshots = std::vector<Snapshot>;

Snapshots first_iteration(const Snapshots& all) {
  if (!all[0].position) return {all[0]};
  Snapshots ranks = all;
  std::erase_if(ranks,
                [&](const Snapshot& one) { return !one.position || one.iteration != all[0].iteration; });
  return ranks;
}

bool have_one_layout(const Snapshot& a, const Snapshot& b) {
  return a.position && b.position ? a.position->layout == b.position->layout : a.position == b.position;
}

void name_the_place(Difference& difference, const Record& record) {
  const PortInfo& port = *record.port;
  const bool is_computed = port.source == Source::computed;
  difference.tensor = port.tensor;
  difference.node = is_computed || port.consumer.empty() ? port.node : port.consumer;
  difference.kind = is_computed                       ? (port.is_output ? "output" : "input")
                    : port.source == Source::input    ? "model input"
                    : port.source == Source::constant ? "constant"
                                                      : "parameter";
  if (is_computed && port.is_output) difference.members = port.members;
  difference.trips = record.scope.trips;
}

class Differ {
 public:
  explicit Differ(const DiffOptions& options) : options_(options) {}

  DiffReport run(const std::filesystem::path& path_a, const std::filesystem::path& path_b) {
    const Snapshots a = find(path_a), b = find(path_b);
    const auto is_one_folder = [](const Snapshots& side, const auto& path) { return side[0].folder == path; };
    if (a[0].is_plain || b[0].is_plain || (is_one_folder(a, path_a) && is_one_folder(b, path_b))) {
      if (a.size() > first_iteration(a).size() || b.size() > first_iteration(b).size())
        note(fmt::format("a plain folder is one iteration, and is compared with '{}'",
                         (a[0].is_plain ? b : a)[0].folder.string()));
      is_by_rank_ = false;
      compare_snapshots(first_iteration(a), first_iteration(b));
    } else {
      compare_dumps(a, b);
    }
    // Two unrelated models may well have an input in common.
    check(has_compared_results_ || (report_.compared != 0 && (report_.differing != 0 || !has_results_)),
          "'{}' and '{}' have no computed tensor in common{}{}", path_a.string(), path_b.string(),
          report_.notes.empty() ? "" : ": ", report_.notes.empty() ? "" : report_.notes[0]);
    report_.only_in_a = {only_in_a_.begin(), only_in_a_.end()};
    report_.only_in_b = {only_in_b_.begin(), only_in_b_.end()};
    return report_;
  }

 private:
  Snapshots find(const std::filesystem::path& path) {
    Snapshots found = find_snapshots(path, report_.notes);
    std::erase_if(found, [&](const Snapshot& one) {
      return !one.is_plain && one.iteration != options_.iteration.value_or(one.iteration);
    });
    check(!found.empty(), "'{}' has no iteration {}", path.string(), options_.iteration.value_or(0));
    return found;
  }

  void note(const std::string& text) {
    if (std::ranges::count(report_.notes, text) == 0) report_.notes.push_back(text);
  }

  void compare_dumps(const Snapshots& a, const Snapshots& b) {
    // A lone graph is the same one on both sides, whatever it is called.
    const auto has_one_graph = [](const Snapshots& side) {
      return std::ranges::all_of(side, [&](const Snapshot& one) {
        return one.graph == side[0].graph && one.net_name == side[0].net_name;
      });
    };
    const auto key = [is_lone = has_one_graph(a) && has_one_graph(b)](const Snapshot& one) {
      return std::tuple(one.iteration, one.position ? 0 : one.rank, is_lone ? 0 : one.graph,
                        is_lone ? "" : one.net_name);
    };
    std::map<decltype(key(a[0])), std::array<Snapshots, 2>> pairs;
    for (size_t side = 0; side < 2; ++side) {
      for (const Snapshot& one : side == 0 ? a : b) {
        Snapshots& ranks = pairs[key(one)][side];
        if (const auto twin = std::ranges::find(ranks, one.rank, &Snapshot::rank); twin != ranks.end())
          fail("'{}' and '{}' are the same iteration; name one dump", twin->folder.string(),
               one.folder.string());
        ranks.push_back(one);
      }
    }
    std::array<std::vector<const Snapshot*>, 2> unpaired;
    for (const auto& [place, pair] : pairs) {
      if (!pair[0].empty() && !pair[1].empty()) {
        compare_snapshots(pair[0], pair[1]);
      } else {
        const size_t side = pair[0].empty() ? 1 : 0;
        unpaired[side].push_back(pair[side].data());
      }
    }
    for (char side = 'A'; const auto& list : unpaired) {
      if (!list.empty())
        note(fmt::format("only {} has {} iteration(s), the first being '{}'", side, list.size(),
                         list[0]->folder.string()));
      ++side;
    }
  }

  void compare_snapshots(const Snapshots& ranks_a, const Snapshots& ranks_b) {
    for (const Snapshots* side : {&ranks_a, &ranks_b}) {
      if (const auto failed = std::ranges::find(*side, false, &Snapshot::is_complete); failed != side->end())
        note(fmt::format("'{}' is from a run or a write that failed", failed->folder.string()));
    }
    const Snapshot &a = ranks_a[0], &b = ranks_b[0];
    const bool joins = !have_one_layout(a, b);
    // The side that has a manifest gives the order and the names.
    const bool is_swapped = a.is_plain && !b.is_plain;
    const Snapshot& leader = is_swapped ? b : a;
    const bool is_first = graphs_seen_.emplace(leader.rank, leader.graph, leader.net_name).second;
    const bool folds_alike = a.is_plain || b.is_plain || a.folds_scales == b.folds_scales;
    const auto index_of = [&](const Snapshots& side) {
      auto entries = job_entries(side, is_first);
      const auto is_constant = [](const Entry& entry) {
        return entry.record.port->source == Source::constant;
      };
      if (!folds_alike) std::erase_if(entries, is_constant);
      return Index(joins ? by_tensor(std::move(entries)) : std::move(entries), is_by_rank_ && !joins);
    };
    if (!folds_alike) note("constants are not compared, since only one side folds scales into its weights");
    const Index leading = index_of(is_swapped ? ranks_b : ranks_a),
                following = index_of(is_swapped ? ranks_a : ranks_b);

    drift_ = largest_gradient_ = 0;
    std::set<const Entry*> matched;
    for (const Entry& entry : leading.entries) {
      has_results_ |= entry.record.port->source == Source::computed;
      const Entry* other = following.counterpart(entry, a.is_plain != b.is_plain);
      if (other == nullptr) {
        (is_swapped ? only_in_b_ : only_in_a_).insert(entry.record.port->tensor);
      } else {
        matched.insert(other);
        compare_entries(leader, entry, *other, is_swapped);
      }
    }
    for (const Entry& entry : following.entries) {
      if (!matched.contains(&entry)) (is_swapped ? only_in_a_ : only_in_b_).insert(entry.record.port->tensor);
    }
  }

  // A gradient that is truly zero, as a key's bias has, is only what rounding leaves of the larger ones.
  void excuse_noise(Difference& difference) {
    constexpr double noise_for_tolerance = 0.01;
    if (difference.relative_error > difference.tolerance && difference.nans_a == difference.nans_b &&
        difference.magnitude + difference.max_error <
            noise_for_tolerance * difference.tolerance * largest_gradient_)
      difference = {.tolerance = difference.tolerance};
    if (difference.reason.empty()) largest_gradient_ = std::max(largest_gradient_, difference.magnitude);
  }

  // The first copy that differs speaks for the tensor. The side with more parts names the rank.
  std::optional<Difference> compare_copies(const Entry& a, const Entry& b, Source source) {
    const auto copies_a = Assembly::copies_of(a), copies_b = Assembly::copies_of(b);
    std::optional<Difference> result;
    for (size_t copy = 0; copy < std::max(copies_a.size(), copies_b.size()); ++copy) {
      const Assembly &p = copies_a[copy % copies_a.size()], &q = copies_b[copy % copies_b.size()];
      const auto x = p.whole(), y = q.whole();
      if (!x || !y) continue;
      result = compare(*x, *y, source, options_.tolerance, drift_);
      if (a.record.port->phase != Phase::forward && source == Source::computed) excuse_noise(*result);
      if (result->reason.empty()) continue;
      const bool blames_b = b.parts.size() > a.parts.size() || a.record.place.empty();
      const Entry& culprit = blames_b ? q.culprit(*y, *x) : p.culprit(*x, *y);
      result->rank = culprit.rank;
      result->micro_batch = culprit.record.micro_batch;
      break;
    }
    return result;
  }

  void compare_entries(const Snapshot& leader, const Entry& entry, const Entry& other, bool is_swapped) {
    const PortInfo &port = *entry.record.port, &other_port = *other.record.port;
    // What one plan computes, another may have folded into a constant.
    const Source source =
        other.record.place.empty() || port.source == other_port.source ? port.source : Source::computed;
    auto outcome = is_swapped ? compare_copies(other, entry, source) : compare_copies(entry, other, source);
    if (!outcome) {
      if (unjoined_.insert(port.tensor).second && unjoined_.size() == 1)
        note(fmt::format(
            "some tensors, such as '{}', are not compared, since parts of them are missing, differ in "
            "length, or are summands of which only statistics were saved",
            port.tensor));
      return;
    }
    Difference& difference = *outcome;
    ++report_.compared;
    has_compared_results_ |= source == Source::computed;
    if (difference.reason.empty()) {
      drift_ = std::max(drift_, difference.relative_error);
      report_.largest_error = std::max(report_.largest_error, drift_);
      return;
    }
    ++report_.differing;
    if (report_.differences.size() == DiffReport::max_listed) return;
    difference.iteration = leader.iteration;
    // Only the larger group is sure to hold the fault.
    name_the_place(difference, other_port.members.size() > port.members.size() && other_port.is_output
                                   ? other.record
                                   : entry.record);
    report_.differences.push_back(std::move(difference));
  }

  DiffOptions options_;
  DiffReport report_;
  std::set<std::string> only_in_a_, only_in_b_, unjoined_;
  std::set<std::tuple<int, int, std::string>> graphs_seen_;
  double drift_ = 0, largest_gradient_ = 0;
  // Two folders that are named outright are compared whichever ranks they are from.
  bool is_by_rank_ = true;
  bool has_results_ = false, has_compared_results_ = false;
};

}  // namespace

DiffReport diff(const std::filesystem::path& a, const std::filesystem::path& b, const DiffOptions& options) {
  check(options.tolerance.value_or(0) >= 0, "the tolerance is {}, but cannot be negative",
        options.tolerance.value_or(0));
  return in_context([] { return "cannot compare the dumps"; }, [&] { return Differ(options).run(a, b); });
}

}  // namespace actorflow
