// Holds each rank to what the others take for the same work. A pipeline's stages may have very different
// shares of a model, and none of them is slow for that.
#include <utility>

#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

// A straggler is behind the others by this part of their time, and by this part of a step.
constexpr double straggling_ratio = 0.25, least_step_share = 0.05;

// What a node does in a firing: its operator, and then its kernel and sizes, or with none its name.
using Job = std::tuple<std::string_view, std::string_view, double, double>;

Job job_of(const NodeProfile& node) {
  if (node.operations + node.bytes == 0) return {node.op, node.name, 0, 0};
  const auto firings = static_cast<double>(std::max<int64_t>(node.firings, 1));
  return {node.op, node.kernel, node.operations / firings, node.bytes / firings};
}

// One time for each step, which are added nearly in order.
class StepTimes {
 public:
  void add(int32_t step, double ms) {
    if (std::exchange(step_, step) != step) times_.push_back(0);
    times_.back() += ms;
  }
  bool is_in(int32_t step) const { return step == step_; }
  double typical() const { return median(times_); }

 private:
  int32_t step_ = Activity::none;
  std::vector<double> times_;
};

struct Share {
  double ms = 0, nodes = 0;
};

// Of two, each is held to the other. Of more, the median is not the straggler's.
double usual_mean(const std::map<int64_t, Share>& shares, int64_t rank) {
  std::vector<double> means;
  for (const auto& [other, share] : shares) {
    if (other != rank || shares.size() != 2) means.push_back(share.ms / share.nodes);
  }
  return median(std::move(means));
}

std::map<Job, std::map<int64_t, Share>> typical_shares(const Activity& activity,
                                                       const std::vector<NodeProfile>& nodes) {
  std::vector<StepTimes> times(nodes.size());
  std::map<int, StepTimes> delays;
  std::map<int32_t, int64_t> fault_ends;
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const int32_t node = activity.node_of(index), step = activity.links[index].step;
    if (node == Activity::none) continue;
    times[node].add(step, milliseconds(activity.duration(index)));
    // An injected delay is a wait for a message, but it stands for slow work.
    if (const MessageRecord& message = activity.message(index); activity.receiver(index).op == "Fault") {
      const int64_t since = std::exchange(fault_ends[node], message.finished);
      if (message.kind == MessageKind::resume && since != 0)
        times[node].add(step, milliseconds(message.started - since));
    }
    // In one process, a rank begins late only for want of a thread.
    if (StepTimes& late = delays[activity.receiver(index).rank];
        activity.trace.processes.size() > 1 && !late.is_in(step))
      late.add(step, milliseconds(activity.message(index).sent - activity.steps[step].begin));
  }
  std::map<Job, std::map<int64_t, Share>> shares;
  for (size_t node = 0; node < nodes.size(); ++node) {
    Share& share = shares[job_of(nodes[node])][nodes[node].rank];
    share.ms += times[node].typical();
    ++share.nodes;
  }
  for (const auto& [rank, late] : delays) shares[Job()][rank] = {late.typical(), 1};
  return shares;
}

}  // namespace

void find_straggler(const Activity& activity, const std::vector<NodeProfile>& nodes, Profile& profile) {
  if (profile.ranks.size() < 2) return;
  std::map<int64_t, RankProfile*> ranks;
  for (RankProfile& rank : profile.ranks) ranks[rank.rank] = &rank;
  for (const auto& [job, shares] : typical_shares(activity, nodes)) {
    const double of_many = usual_mean(shares, -1);
    for (const auto& [number, share] : shares) {
      const auto rank = ranks.find(number);
      if (rank == ranks.end()) continue;
      // An injected delay is no work at all.
      const double usual = std::get<0>(job) == "Fault" ? 0
                           : shares.size() == 2        ? usual_mean(shares, number)
                                                       : of_many;
      rank->second->step_ms += share.ms;
      rank->second->behind_ms += share.ms - share.nodes * usual;
    }
  }
  double worst_ms = least_step_share * profile.step_ms;
  for (const RankProfile& rank : profile.ranks) {
    if (rank.behind_ms <= std::max(worst_ms, straggling_ratio * (rank.step_ms - rank.behind_ms))) continue;
    worst_ms = rank.behind_ms;
    profile.straggler = rank.rank;
  }
}

}  // namespace actorflow
