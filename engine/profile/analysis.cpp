#include "engine/profile/analysis.hpp"

#include <numeric>

#include "engine/check.hpp"

namespace actorflow {
namespace {

// The handlers of one actor in a row are one link.
std::vector<PathLink> list_path(const Activity& activity, const std::vector<IdealSchedule::Leg>& legs) {
  std::vector<PathLink> path;
  int32_t last_actor = Activity::none;
  for (const IdealSchedule::Leg& leg : legs) {
    const ActorRecord& actor = activity.receiver(leg.message);
    const int32_t receiver = activity.links[leg.message].receiver;
    if (std::exchange(last_actor, receiver) != receiver) {
      const bool is_exchange = actor.role == ActorRole::collective;
      const ActorRecord& named = is_exchange ? activity.sender(leg.message) : actor;
      const std::string_view op = actor.role == ActorRole::node ? actor.op
                                  : is_exchange                 ? "transfer"
                                                                : format_as(actor.role);
      path.push_back({named.name, std::string(op), named.rank, milliseconds(leg.start)});
    }
    path.back().duration_ms += milliseconds(leg.handling + leg.lag);
  }
  return path;
}

// What the program does before the first message and after the last counts too.
int64_t critical_path_length(const Activity& activity) {
  int64_t last_finish = activity.begin;
  for (const MessageRecord& message : activity.trace.messages)
    last_finish = std::max(last_finish, message.finished);
  return IdealSchedule(activity, IdealSchedule::Scope::trace).length(0) + activity.end - last_finish;
}

std::vector<std::string> notes_on(const Trace& trace) {
  std::vector<std::string> notes;
  if (trace.is_truncated) notes.emplace_back("The trace is truncated, and was read as far as it goes.");
  const int world = trace.processes.empty() ? 1 : trace.processes[0].world;
  if (std::ssize(trace.processes) < world)
    notes.push_back(fmt::format("The files of {} of the job's {} ranks are missing.",
                                world - std::ssize(trace.processes), world));
  if (trace.messages.empty()) notes.emplace_back("The trace holds no messages.");
  return notes;
}

void add_nodes(Profile& profile, std::vector<NodeProfile> nodes) {
  std::erase_if(nodes, [](const NodeProfile& node) {
    return node.firings == 0 && node.total_ms + node.device_ms == 0;
  });
  std::ranges::stable_sort(nodes, std::greater(),
                           [](const NodeProfile& node) { return node.total_ms + node.device_ms; });
  for (const NodeProfile& node : nodes) {
    profile.wait_ms += node.wait_ms;
    if (node.is_conversion) profile.conversion_ms += node.total_ms;
  }
  profile.operators = sum_nodes(nodes, &NodeProfile::op);
  profile.providers = sum_nodes(nodes, &NodeProfile::provider);
  profile.phases = sum_nodes(nodes, &NodeProfile::phase);
  std::erase_if(profile.phases, [](const WorkProfile& phase) { return phase.name.empty(); });
  profile.modules = sum_modules(nodes);
  profile.nodes = std::move(nodes);
}

}  // namespace

int32_t typical_step(const Activity& activity) {
  if (activity.steps.empty()) return Activity::none;
  std::vector<int32_t> places(activity.steps.size());
  std::iota(places.begin(), places.end(), 0);
  const auto middle = places.begin() + (std::ssize(places) - 1) / 2;
  std::ranges::nth_element(places, middle, {},
                           [&](int32_t place) { return std::pair(activity.steps[place].length(), place); });
  return *middle;
}

Profile analyse(const Activity& activity) {
  const Trace& trace = activity.trace;
  Profile profile{.wall_ms = milliseconds(activity.end - activity.begin),
                  .critical_path_ms = milliseconds(critical_path_length(activity)),
                  .messages = activity.size(),
                  .is_truncated = trace.is_truncated,
                  .time = split_time(activity),
                  .notes = notes_on(trace)};
  for (const ProcessRecord& process : trace.processes) {
    profile.threads += process.threads;
    profile.is_virtual |= process.is_virtual;
  }
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    if (activity.receiver(index).role == ActorRole::dump)
      profile.dump_ms += milliseconds(activity.duration(index));
  }

  const IdealSchedule steps(activity, IdealSchedule::Scope::each_step);
  profile.steps = profile_steps(activity, steps);
  for (const StepProfile& step : profile.steps) profile.queued_ms += step.queued_ms;
  if (const int32_t typical = typical_step(activity); typical != Activity::none) {
    profile.typical_step = profile.steps[typical].step;
    profile.step_ms = profile.steps[typical].wall_ms;
    profile.critical_path = list_path(activity, steps.critical_path(typical));
  }
  std::vector<NodeProfile> nodes = profile_nodes(activity, steps);
  profile_ranks(activity, profile);
  find_straggler(activity, nodes, profile);
  add_nodes(profile, std::move(nodes));
  profile_memory(activity, profile);
  profile.findings = find_what_matters(profile);
  return profile;
}

}  // namespace actorflow
