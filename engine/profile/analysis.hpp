// The parts of a profile, a file for each.
#pragma once

#include "engine/profile/ideal_schedule.hpp"
#include "engine/profile/profile.hpp"

namespace actorflow {

Profile analyse(const Activity& activity);

/// The place of the step of median length, or `Activity::none`.
int32_t typical_step(const Activity& activity);

/// By the activity's nodes, including those that never ran.
std::vector<NodeProfile> profile_nodes(const Activity& activity, const IdealSchedule& steps);
/// Sums nodes by operator or by provider, the longest first.
std::vector<WorkProfile> sum_nodes(const std::vector<NodeProfile>& nodes, std::string NodeProfile::* key);

std::vector<ModuleProfile> sum_modules(const std::vector<NodeProfile>& nodes);

/// Adds the times and the work. The rates and the share follow from those, once all are in.
void add_work(WorkProfile& sum, const WorkProfile& part);
void set_rates(WorkProfile& work, double whole_ms);

/// Fills in the peak and its tensors.
void profile_memory(const Activity& activity, Profile& profile);

std::vector<StepProfile> profile_steps(const Activity& activity, const IdealSchedule& steps);

/// Fills in the ranks and the traffic.
void profile_ranks(const Activity& activity, Profile& profile);
/// Fills in how far each of those ranks is behind. `nodes` are by the activity's.
void find_straggler(const Activity& activity, const std::vector<NodeProfile>& nodes, Profile& profile);

/// What `TimeProfile::name` may be, beside the name of one of the program's spans.
namespace spent {
inline constexpr std::string_view compute = "compute", conversions = "conversions",
                                  communication = "communication", mailboxes = "waiting for a thread",
                                  queueing = "queueing", planning = "planning", dumps = "dumps",
                                  supervision = "supervision", program = "calling program";
}

/// Accounts for the whole wall time, along the chain of messages that did end last. The longest is first.
std::vector<TimeProfile> split_time(const Activity& activity);

std::vector<std::string> find_what_matters(const Profile& profile);

/// See `Profiler::what_if`.
WhatIf predict(const Activity& activity, const std::vector<std::string>& changes);

}  // namespace actorflow
