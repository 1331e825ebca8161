#include "engine/profile/tables.hpp"

#include <algorithm>
#include <span>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"

namespace actorflow {
namespace {

template <class Row>
struct Field {
  std::string_view key, heading;
  std::variant<bool Row::*, int64_t Row::*, double Row::*, std::string Row::*> member;
};

template <class Row>
ProfileTables::Table table(std::string_view key, std::string title, std::span<const Row> rows,
                           const std::vector<Field<Row>>& fields, std::string_view weight = {}) {
  ProfileTables::Table result{key, std::move(title), rows.size(), {}, weight};
  for (const Field<Row>& field : fields) {
    const auto cell = [rows, member = field.member](size_t row) {
      return std::visit([&](auto pointer) { return ProfileTables::Cell(rows[row].*pointer); }, member);
    };
    result.columns.push_back({field.key, field.heading, cell});
  }
  return result;
}

// Follows the columns that say whose work it is.
template <class Row>
std::vector<Field<Row>> with_work(std::vector<Field<Row>> fields) {
  const auto real = [](double WorkProfile::* member) { return static_cast<double Row::*>(member); };
  fields.insert(fields.end(), {{"firings", "firings", static_cast<int64_t Row::*>(&WorkProfile::firings)},
                               {"shared", "shared", static_cast<int64_t Row::*>(&WorkProfile::shared)},
                               {"total_ms", "total ms", real(&WorkProfile::total_ms)},
                               {"share", "share", real(&WorkProfile::share)},
                               {"device_ms", "device ms", real(&WorkProfile::device_ms)},
                               {"gflops", "GFLOP/s", real(&WorkProfile::gflops)},
                               {"gb_per_second", "GB/s", real(&WorkProfile::gb_per_second)},
                               {"wait_ms", "mailbox ms", real(&WorkProfile::wait_ms)},
                               {"critical_ms", "critical ms", real(&WorkProfile::critical_ms)},
                               {"operations", "", real(&WorkProfile::operations)},
                               {"bytes", "", real(&WorkProfile::bytes)}});
  return fields;
}

ProfileTables::Table summary_of(const Profile& profile) {
  using P = Profile;
  ProfileTables::Table summary = table<P>("summary", "", {&profile, 1},
                                          {{"wall_ms", "wall time", &P::wall_ms},
                                           {"critical_path_ms", "critical path", &P::critical_path_ms},
                                           {"step_ms", "median step", &P::step_ms},
                                           {"messages", "messages", &P::messages},
                                           {"threads", "threads", &P::threads},
                                           {"wait_ms", "in mailboxes", &P::wait_ms},
                                           {"queued_ms", "queueing", &P::queued_ms},
                                           {"conversion_ms", "conversions", &P::conversion_ms},
                                           {"dump_ms", "writing dumps", &P::dump_ms},
                                           {"peak_bytes", "peak tensors", &P::peak_bytes},
                                           {"peak_ms", "", &P::peak_ms},
                                           {"is_virtual", "virtual time", &P::is_virtual},
                                           {"is_truncated", "", &P::is_truncated}});
  for (const auto& [key, number] :
       {std::pair("straggler", profile.straggler), std::pair("typical_step", profile.typical_step),
        std::pair("peak_rank", profile.peak_rank)})
    summary.columns.push_back(
        {key, "", [number](size_t) { return number < 0 ? ProfileTables::Cell() : number; }});
  return summary;
}

ProfileTables::Table nodes_of(const Profile& profile) {
  using N = NodeProfile;
  const bool shows_modules = std::ranges::any_of(
      profile.nodes, [](const N& node) { return !unspoken_module(node.name, node.module).empty(); });
  auto fields = with_work<N>({{"name", "node", static_cast<std::string N::*>(&N::name)},
                              {"module", shows_modules ? "module" : "", &N::module},
                              {"op", "op", &N::op},
                              {"phase", "", &N::phase},
                              {"graph", "graph", &N::graph},
                              {"rank", "rank", &N::rank},
                              {"provider", "", &N::provider},
                              {"kernel", "kernel", &N::kernel},
                              {"is_conversion", "", &N::is_conversion},
                              {"mean_ms", "", &N::mean_ms},
                              {"median_ms", "", &N::median_ms}});
  fields.push_back({"slack_ms", "slack ms", &N::slack_ms});
  return table<N>("nodes", "Nodes", profile.nodes, fields);
}

ProfileTables::Table modules_of(const Profile& profile) {
  using M = ModuleProfile;
  auto fields = with_work<M>({{"name", "module", static_cast<std::string M::*>(&M::name)},
                              {"depth", "", &M::depth},
                              {"repeats", "repeats", &M::repeats}});
  for (Field<M>& field : fields) {
    if (field.key == "firings" || field.key == "wait_ms" || field.key == "gb_per_second") field.heading = "";
  }
  fields.insert(fields.end(), {{"forward_ms", "forward ms", &M::forward_ms},
                               {"backward_ms", "backward ms", &M::backward_ms},
                               {"update_ms", "update ms", &M::update_ms},
                               {"median_ms", "median ms", &M::median_ms},
                               {"slowest_ms", "slowest ms", &M::slowest_ms},
                               {"slowest", "slowest", &M::slowest}});
  return table<M>("modules", "Modules", profile.modules, fields, "total_ms");
}

ProfileTables::Table memory_of(const Profile& profile) {
  using T = LiveTensor;
  const std::string rank = profile.ranks.size() > 1 ? fmt::format(", on rank {}", profile.peak_rank) : "";
  return table<T>("memory", "Tensors at the peak" + rank, profile.memory,
                  {{"name", "tensor", &T::name},
                   {"node", "", &T::node},
                   {"module", "module", &T::module},
                   {"bytes", "size", &T::bytes},
                   {"share", "share", &T::share},
                   {"alive_ms", "alive ms", &T::alive_ms}});
}

ProfileTables::Table steps_of(const Profile& profile) {
  using S = StepProfile;
  return table<S>("steps", "Steps", profile.steps,
                  {{"step", "step", &S::step},
                   {"graph", "graph", &S::graph},
                   {"start_ms", "start ms", &S::start_ms},
                   {"wall_ms", "wall ms", &S::wall_ms},
                   {"critical_path_ms", "critical path ms", &S::critical_path_ms},
                   {"compute_ms", "compute ms", &S::compute_ms},
                   {"queued_ms", "queued ms", &S::queued_ms},
                   {"messages", "messages", &S::messages},
                   {"is_slow", "slow", &S::is_slow},
                   {"cause", "because", &S::cause}},
                  "wall_ms");
}

ProfileTables::Table path_of(const Profile& profile) {
  using L = PathLink;
  return table<L>("critical_path", fmt::format("Critical path of step {}", profile.typical_step),
                  profile.critical_path,
                  {{"name", "node", &L::name},
                   {"op", "op", &L::op},
                   {"rank", "rank", &L::rank},
                   {"start_ms", "start ms", &L::start_ms},
                   {"duration_ms", "takes ms", &L::duration_ms}},
                  "duration_ms");
}

ProfileTables::Table ranks_of(const Profile& profile) {
  using R = RankProfile;
  return table<R>("ranks", "Ranks", profile.ranks,
                  {{"rank", "rank", &R::rank},
                   {"compute_ms", "compute ms", &R::compute_ms},
                   {"communication_ms", "communication ms", &R::communication_ms},
                   {"overlap_ms", "overlapped ms", &R::overlap_ms},
                   {"exposed_ms", "exposed ms", &R::exposed_ms},
                   {"step_ms", "work in a step ms", &R::step_ms},
                   {"behind_ms", "behind peers ms", &R::behind_ms},
                   {"sent_bytes", "sent", &R::sent_bytes}},
                  "behind_ms");
}

ProfileTables::Table predictions_of(const Profile& profile) {
  using P = WhatIf;
  const bool has_range =
      std::ranges::any_of(profile.what_if, [](const P& one) { return one.least_step_ms < one.most_step_ms; });
  return table<P>("what_if", "What if", profile.what_if,
                  {{"change", "change", &P::change},
                   {"wall_ms", "wall ms", &P::wall_ms},
                   {"predicted_wall_ms", "would be", &P::predicted_wall_ms},
                   {"step_ms", "median step ms", &P::step_ms},
                   {"predicted_step_ms", "would be", &P::predicted_step_ms},
                   {"least_step_ms", has_range ? "at least" : "", &P::least_step_ms},
                   {"most_step_ms", has_range ? "at most" : "", &P::most_step_ms},
                   {"speedup", "speed-up", &P::speedup}});
}

ProfileTables::Table changes_of(std::string_view key, std::string title, const std::vector<Change>& changes) {
  return table<Change>(key, std::move(title), changes,
                       {{"name", "name", &Change::name},
                        {"before_ms", "before ms", &Change::before_ms},
                        {"after_ms", "after ms", &Change::after_ms},
                        {"change_ms", "change ms", &Change::change_ms},
                        {"remark", "remark", &Change::remark}});
}

}  // namespace

ProfileTables::ProfileTables(const Profile& profile)
    : summary(summary_of(profile)),
      tables{table<TimeProfile>("time", "Where the wall time went", profile.time,
                                {{"name", "use", &TimeProfile::name},
                                 {"wall_ms", "ms", &TimeProfile::wall_ms},
                                 {"share", "share", &TimeProfile::share}}),
             nodes_of(profile),
             modules_of(profile),
             table<WorkProfile>("phases", "Phases", profile.phases,
                                with_work<WorkProfile>({{"name", "phase", &WorkProfile::name}})),
             table<WorkProfile>("operators", "Operators", profile.operators,
                                with_work<WorkProfile>({{"name", "op", &WorkProfile::name}})),
             table<WorkProfile>("providers", "Providers", profile.providers,
                                with_work<WorkProfile>({{"name", "provider", &WorkProfile::name}})),
             path_of(profile),
             memory_of(profile),
             steps_of(profile),
             ranks_of(profile),
             table<RankTraffic>("traffic", "Traffic", profile.traffic,
                                {{"from", "from", &RankTraffic::from},
                                 {"to", "to", &RankTraffic::to},
                                 {"exchanges", "exchanges", &RankTraffic::exchanges},
                                 {"bytes", "size", &RankTraffic::bytes}},
                                "bytes"),
             predictions_of(profile)},
      notes(profile.notes),
      findings(profile.findings) {}

ProfileTables::ProfileTables(const Comparison& comparison)
    : tables{changes_of("totals", "Totals", comparison.totals),
             changes_of("time", "Wall time in each step", comparison.time),
             changes_of("operators", "Operators in each step", comparison.operators),
             changes_of("nodes", "Nodes in each step", comparison.nodes)},
      notes(comparison.notes),
      findings(comparison.findings) {}

std::string to_text(const Profile& profile, size_t top) { return ProfileTables(profile).text(top); }
std::string to_text(const Comparison& comparison, size_t top) { return ProfileTables(comparison).text(top); }
std::string to_json(const Profile& profile) { return ProfileTables(profile).json(); }
std::string to_json(const Comparison& comparison) { return ProfileTables(comparison).json(); }

}  // namespace actorflow
