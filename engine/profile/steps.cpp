// The list of steps, and why the slow ones were slow.
#include <cmath>
#include <functional>
#include <set>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

// A slow step stands out from its graph's others both in proportion and beyond their usual spread.
constexpr double slow_ratio = 1.5, slow_deviations = 5;
constexpr size_t least_steps = 3;

// The medians of one graph's steps.
struct Usual {
  double wall_ms = 0, critical_path_ms = 0, queued_ms = 0, limit_ms = 0, operations = 0;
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

// What a step did beside taking time.
struct StepFacts {
  double operations = 0;
  // Whether its inputs had shapes that no earlier run's had.
  bool is_cold = false;
  // For a slow step: each node's time, less its mean in the other steps.
  std::map<int32_t, double> excess_ms;
};

std::vector<StepFacts> facts_of(const Activity& activity, const std::vector<StepProfile>& steps) {
  std::vector<StepFacts> facts(steps.size());
  std::map<int64_t, double> usual_steps;
  for (const StepProfile& step : steps) usual_steps[step.graph] += step.is_slow ? 0 : 1;
  std::vector<double> usual_ms(activity.nodes.size());
  std::set<uint32_t> shapes;
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const int32_t node = activity.node_of(index), step = activity.links[index].step;
    if (node == Activity::none) continue;
    double& sum = steps[step].is_slow ? facts[step].excess_ms[node] : usual_ms[node];
    sum += milliseconds(activity.duration(index));
    const MessageRecord& message = activity.message(index);
    if (message.kind != MessageKind::start) continue;
    // A trace that began in a live engine does not show which shapes came before it.
    facts[step].is_cold |=
        message.label != 0 && shapes.insert(message.label).second && (message.step == 0 || step > 0);
    if (const WorkRecord* work = activity.work_of(index)) {
      for (int64_t operations : work->operations) facts[step].operations += static_cast<double>(operations);
    }
  }
  for (size_t step = 0; step < steps.size(); ++step) {
    for (auto& [node, ms] : facts[step].excess_ms) ms -= usual_ms[node] / usual_steps[steps[step].graph];
  }
  return facts;
}

// The cause is the first of these that accounts for half of the extra time.
std::pair<std::string, std::string> diagnose(const Activity& activity, const StepProfile& step,
                                             const Usual& usual, const StepFacts& facts) {
  const double half = (step.wall_ms - usual.wall_ms) / 2;
  if (step.queued_ms - usual.queued_ms > half)
    return {"it queued for a lane", "Allow more lanes, or send fewer runs at once."};
  if (usual.operations > 0 && (facts.operations / usual.operations - 1) * usual.wall_ms > half)
    return {
        fmt::format("its sizes took {:.1f} times the usual arithmetic", facts.operations / usual.operations),
        "Bound the inputs' sizes, or run those of like size together."};

  const std::string warm_up = "Warm up with one run of such inputs before the runs that matter.";
  double nodes_ms = 0;
  for (const auto& [node, ms] : facts.excess_ms) nodes_ms += ms;
  const auto worst =
      std::ranges::max_element(facts.excess_ms, {}, [](const auto& entry) { return entry.second; });
  if (worst != facts.excess_ms.end() && worst->second > half) {
    const Activity::Node& node = activity.nodes[worst->first];
    return {fmt::format("{}{} took {:.3f} ms longer",
                        node_in_words(node.actor.name, "", node.record == nullptr ? "" : node.record->module),
                        activity.exchanges.empty() ? "" : fmt::format(" on rank {}", node.actor.rank),
                        worst->second),
            facts.is_cold ? warm_up
                          : "If it is not always that node, its thread lost its core to another process."};
  }
  if (facts.is_cold && nodes_ms > half)
    return {fmt::format(
                "it was the first with its input shapes, and its nodes took {:.3f} ms longer between them",
                nodes_ms),
            warm_up};
  if (nodes_ms > half)
    return {fmt::format(
                "its nodes took {:.3f} ms longer between them for the same arithmetic, and none stands out",
                nodes_ms),
            "Look for other runs or processes that shared the cores or the memory then."};
  if (const double ms = step.critical_path_ms - usual.critical_path_ms;
      ms > half && !activity.exchanges.empty())
    return {fmt::format(
                "its nodes were as quick as usual, but its critical path spent {:.3f} ms longer between them",
                ms),
            fmt::format("`--step {}` shows which exchange it waited for.", step.step)};
  return {"its ready nodes waited for a thread",
          "Look for other runs or processes that held the cores then."};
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
  const std::vector<StepFacts> facts = facts_of(activity, steps);
  std::map<int64_t, std::vector<double>> operations;
  for (size_t place = 0; place < steps.size(); ++place)
    operations[steps[place].graph].push_back(facts[place].operations);
  for (auto& [graph, own] : operations) usual[graph].operations = median(std::move(own));
  for (int32_t place = 0; place < std::ssize(steps); ++place) {
    StepProfile& step = steps[place];
    step.usual_ms = usual[step.graph].wall_ms;
    if (step.is_slow)
      std::tie(step.cause, step.remedy) = diagnose(activity, step, usual[step.graph], facts[place]);
  }
  return steps;
}

}  // namespace actorflow
