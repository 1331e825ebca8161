// The list of steps, and why the slow ones were slow.
#include <cmath>
#include <functional>

#include "engine/check.hpp"
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

// A slow step stands out from its graph's others both in proportion and beyond their usual spread.
constexpr double slow_ratio = 1.5, slow_deviations = 5;
constexpr size_t least_steps = 3;

// The medians of one graph's steps.
struct Usual {
  double wall_ms = 0, critical_path_ms = 0, queued_ms = 0, limit_ms = 0;
};

Usual usual_of(const std::vector<const StepProfile*>& steps) {
  const auto median_of = [&](const auto& measure) {
    std::vector<double> values;
    values.reserve(steps.size());
    for (const StepProfile* step : steps) values.push_back(std::invoke(measure, *step));
    return median(std::move(values));
  };
  const double wall = median_of(&StepProfile::wall_ms);
  const double deviation = median_of([&](const StepProfile& step) { return std::abs(step.wall_ms - wall); });
  return {wall, median_of(&StepProfile::critical_path_ms), median_of(&StepProfile::queued_ms),
          steps.size() < least_steps ? INFINITY
                                     : std::max(slow_ratio * wall, wall + slow_deviations * deviation)};
}

struct Excess {
  int32_t node = Activity::none;
  double ms = 0;
};

// For each slow step, the node that overran its mean in the other steps by the most.
std::unordered_map<int32_t, Excess> overruns(const Activity& activity,
                                             const std::vector<StepProfile>& steps) {
  std::map<int64_t, double> usual_steps;
  for (const StepProfile& step : steps) usual_steps[step.graph] += step.is_slow ? 0 : 1;
  std::vector<double> usual_ms(activity.nodes.size());
  std::unordered_map<int32_t, std::unordered_map<int32_t, double>> slow_ms;
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const int32_t node = activity.node_of(index), step = activity.links[index].step;
    if (node != Activity::none)
      (steps[step].is_slow ? slow_ms[step][node] : usual_ms[node]) += milliseconds(activity.duration(index));
  }
  std::unordered_map<int32_t, Excess> worst;
  for (const auto& [step, nodes] : slow_ms) {
    for (const auto& [node, ms] : nodes) {
      const double excess = ms - usual_ms[node] / usual_steps[steps[step].graph];
      if (excess > worst[step].ms) worst[step] = {node, excess};
    }
  }
  return worst;
}

std::string cause_of(const Activity& activity, const StepProfile& step, const Usual& usual, Excess overrun) {
  const double half = (step.wall_ms - usual.wall_ms) / 2;
  if (step.queued_ms - usual.queued_ms > half) return "it queued for a lane";
  if (overrun.node != Activity::none && overrun.ms > half) {
    const ActorRecord& node = activity.nodes[overrun.node].actor;
    const bool has_ranks = !activity.exchanges.empty();
    return fmt::format("node '{}'{} took {:.3f} ms longer", node.name,
                       has_ranks ? fmt::format(" on rank {}", node.rank) : "", overrun.ms);
  }
  return step.critical_path_ms - usual.critical_path_ms > half ? "much of its critical path took longer"
                                                               : "it waited for a thread";
}

}  // namespace

std::vector<StepProfile> profile_steps(const Activity& activity, const IdealSchedule& schedule) {
  std::vector<StepProfile> steps;
  steps.reserve(activity.steps.size());
  std::map<int64_t, std::vector<const StepProfile*>> by_graph;
  for (int32_t place = 0; const Activity::Step& step : activity.steps) {
    steps.push_back({.graph = step.graph,
                     .step = static_cast<int64_t>(step.number),
                     .messages = step.messages,
                     .start_ms = milliseconds(step.begin - activity.begin),
                     .wall_ms = milliseconds(step.length()),
                     .critical_path_ms = milliseconds(schedule.length(place++)),
                     .queued_ms = milliseconds(step.queued)});
    by_graph[step.graph].push_back(&steps.back());
  }
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    if (activity.node_of(index) != Activity::none)
      steps[activity.links[index].step].compute_ms += milliseconds(activity.duration(index));
  }

  std::map<int64_t, Usual> usual;
  for (const auto& [graph, own] : by_graph) usual[graph] = usual_of(own);
  for (StepProfile& step : steps) step.is_slow = step.wall_ms > usual[step.graph].limit_ms;
  auto worst = overruns(activity, steps);
  for (int32_t place = 0; place < std::ssize(steps); ++place) {
    StepProfile& step = steps[place];
    if (step.is_slow) step.cause = cause_of(activity, step, usual[step.graph], worst[place]);
  }
  return steps;
}

}  // namespace actorflow
