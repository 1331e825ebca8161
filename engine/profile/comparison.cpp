// Two profiles side by side. Times are for one step, so the traces may differ in length.
#include <cmath>

#include "engine/check.hpp"
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

constexpr size_t changes_to_name = 2;
// Less than this part of a step is not worth a word.
constexpr double notable_share = 0.02;

struct Entry {
  double ms = 0;
  std::string kernel;
};
using Entries = std::map<std::string, Entry>;

double step_count(const Profile& profile) {
  return static_cast<double>(std::max<size_t>(profile.steps.size(), 1));
}

Entries totals_of(const Profile& profile) {
  std::vector<double> paths;
  paths.reserve(profile.steps.size());
  for (const StepProfile& step : profile.steps) paths.push_back(step.critical_path_ms);
  return {{"wall", {profile.wall_ms}},
          {"median step", {profile.step_ms}},
          {"median critical path", {median(std::move(paths))}}};
}

Entries time_of(const Profile& profile) {
  Entries entries;
  for (const TimeProfile& use : profile.time) {
    if (use.name != spent::planning) entries[use.name].ms = use.wall_ms / step_count(profile);
  }
  return entries;
}

Entries operators_of(const Profile& profile) {
  Entries entries;
  for (const WorkProfile& op : profile.operators)
    entries[op.name].ms = std::max(op.total_ms, op.device_ms) / step_count(profile);
  return entries;
}

// Over all ranks, which the two need not have in equal numbers.
Entries nodes_of(const Profile& profile) {
  Entries entries;
  for (const NodeProfile& node : profile.nodes) {
    entries[node.name].ms += std::max(node.total_ms, node.device_ms) / step_count(profile);
    entries[node.name].kernel = node.kernel;
  }
  return entries;
}

std::vector<Change> changes(Entries before, const Entries& after) {
  std::vector<Change> list;
  for (const auto& [name, entry] : after) {
    const auto old = before.extract(name);
    const double old_ms = old ? old.mapped().ms : 0;
    list.push_back({name, old_ms, entry.ms, entry.ms - old_ms, old ? "" : "new"});
    if (old && old.mapped().kernel != entry.kernel)
      list.back().remark = fmt::format("{} became {}", old.mapped().kernel, entry.kernel);
  }
  for (const auto& [name, entry] : before) list.push_back({name, entry.ms, 0, -entry.ms, "gone"});
  std::ranges::stable_sort(list, std::greater(),
                           [](const Change& change) { return std::abs(change.change_ms); });
  return list;
}

std::string verdict(double before_ms, double after_ms) {
  const double ratio = std::max(before_ms, after_ms) / std::min(before_ms, after_ms);
  return fmt::format("The median step went from {:.3f} ms to {:.3f} ms, which is {}.", before_ms, after_ms,
                     ratio < 1 + notable_share
                         ? "about the same"
                         : fmt::format("{:.2f} times as {}", ratio, after_ms < before_ms ? "fast" : "slow"));
}

}  // namespace

Comparison compare(const Profile& before, const Profile& after) {
  const auto by = [&](Entries (*entries)(const Profile&)) {
    return changes(entries(before), entries(after));
  };
  Comparison result{by(totals_of), by(time_of), by(operators_of), by(nodes_of)};
  for (const std::string& note : before.notes) result.notes.push_back("Before: " + note);
  for (const std::string& note : after.notes) result.notes.push_back("After: " + note);
  if (before.step_ms <= 0 || after.step_ms <= 0) return result;

  result.findings.push_back(verdict(before.step_ms, after.step_ms));
  for (const auto& [noun, list] :
       {std::pair("Node", &result.nodes), std::pair("Operator", &result.operators)}) {
    for (const Change& change : std::span(*list).first(std::min(changes_to_name, list->size()))) {
      if (std::abs(change.change_ms) < notable_share * before.step_ms) continue;
      result.findings.push_back(fmt::format(
          "{} '{}' takes {:.3f} ms {} in each step{}.", noun, change.name, std::abs(change.change_ms),
          change.change_ms > 0 ? "more" : "less", change.remark.empty() ? "" : " (" + change.remark + ")"));
    }
  }
  return result;
}

}  // namespace actorflow
