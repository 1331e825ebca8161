// Time and work by node, by operator and by provider.
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

NodeProfile blank_profile(const Activity::Node& node) {
  NodeProfile profile{{node.actor.name}, node.actor.graph, node.actor.rank, node.actor.op, "unknown"};
  profile.kernel = node.kernel();
  if (node.record != nullptr) {
    profile.provider = node.record->provider;
    profile.module = node.record->module;
    profile.phase = node.record->phase;
    profile.is_conversion = node.record->is_conversion;
  }
  return profile;
}

double total_ms(const std::vector<NodeProfile>& nodes) {
  double sum = 0;
  for (const NodeProfile& node : nodes) sum += node.total_ms;
  return sum;
}

void add_firing(NodeProfile& node, const WorkRecord* work, size_t place) {
  if (work == nullptr || place >= std::min(work->operations.size(), work->bytes.size())) return;
  node.operations += static_cast<double>(work->operations[place]);
  node.bytes += static_cast<double>(work->bytes[place]);
}

void add_handlers(std::vector<NodeProfile>& nodes, const Activity& activity, const IdealSchedule& steps) {
  const std::vector<int64_t> slack = steps.slack();
  std::vector<std::vector<double>> times(nodes.size());
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    if (activity.node_of(index) == Activity::none) continue;
    const MessageRecord& message = activity.message(index);
    const Activity::Actor& actor = activity.actors[activity.links[index].receiver];
    NodeProfile& node = nodes[actor.node];
    node.total_ms += milliseconds(activity.duration(index));
    // An input that is not the last may lie in the mailbox at no cost.
    if (activity.links[index].sends) node.wait_ms += milliseconds(message.started - message.sent);
    if (message.kind == MessageKind::shared && message.bytes > 0) {
      ++node.shared;
      if (activity.work_of(index) != nullptr)
        node.bytes -= static_cast<double>(message.bytes);  // The weights.
    }
    if (!activity.links[index].fires) continue;
    ++node.firings;
    times[actor.node].push_back(milliseconds(activity.duration(index)));
    node.slack_ms += milliseconds(slack[index]);
    if (activity.computes(index)) add_firing(node, activity.work_of(index), actor.record.node);
  }
  for (size_t place = 0; place < nodes.size(); ++place)
    nodes[place].median_ms = median(std::move(times[place]));
}

// A transfer counts for the node that asked for it.
void add_critical_paths(std::vector<NodeProfile>& nodes, const Activity& activity,
                        const IdealSchedule& steps) {
  for (int32_t step = 0; step < std::ssize(activity.steps); ++step) {
    for (const IdealSchedule::Leg& leg : steps.critical_path(step)) {
      const Activity::Link& link = activity.links[leg.message];
      const bool is_exchange = activity.message(leg.message).kind == MessageKind::exchange;
      const int32_t node = activity.actors[is_exchange ? link.sender : link.receiver].node;
      if (node != Activity::none) nodes[node].critical_ms += milliseconds(leg.handling + leg.lag);
    }
  }
}

}  // namespace

void add_work(WorkProfile& sum, const WorkProfile& part) {
  sum.firings += part.firings;
  sum.shared += part.shared;
  for (const auto field : {&WorkProfile::total_ms, &WorkProfile::device_ms, &WorkProfile::wait_ms,
                           &WorkProfile::critical_ms, &WorkProfile::operations, &WorkProfile::bytes})
    sum.*field += part.*field;
}

void set_rates(WorkProfile& work, double whole_ms) {
  if (const double nanoseconds = 1e6 * work.busy_ms(); nanoseconds > 0) {
    work.gflops = work.operations / nanoseconds;
    work.gb_per_second = work.bytes / nanoseconds;
  }
  if (whole_ms > 0) work.share = work.total_ms / whole_ms;
}

std::vector<NodeProfile> profile_nodes(const Activity& activity, const IdealSchedule& steps) {
  std::vector<NodeProfile> nodes;
  nodes.reserve(activity.nodes.size());
  for (const Activity::Node& node : activity.nodes) nodes.push_back(blank_profile(node));
  add_handlers(nodes, activity, steps);
  add_critical_paths(nodes, activity, steps);
  for (const auto& [node, firing] : activity.device_times)
    nodes[node].device_ms += milliseconds(firing->finished - firing->started);
  const double whole_ms = total_ms(nodes);
  for (NodeProfile& node : nodes) {
    const auto firings = static_cast<double>(std::max<int64_t>(node.firings, 1));
    node.mean_ms = node.total_ms / firings;
    node.slack_ms /= firings;
    set_rates(node, whole_ms);
  }
  return nodes;
}

std::vector<WorkProfile> sum_nodes(const std::vector<NodeProfile>& nodes, std::string NodeProfile::* key) {
  std::map<std::string_view, WorkProfile> by_key;
  for (const NodeProfile& node : nodes) {
    add_work(by_key[node.*key], node);
  }
  std::vector<WorkProfile> sums;
  for (const double whole_ms = total_ms(nodes); auto& [name, sum] : by_key) {
    sum.name = name;
    set_rates(sum, whole_ms);
    sums.push_back(std::move(sum));
  }
  std::ranges::stable_sort(sums, std::greater(),
                           [](const WorkProfile& sum) { return sum.total_ms + sum.device_ms; });
  return sums;
}

}  // namespace actorflow
