// Which tensors were alive when, from the plan's edges and the times at which its nodes fired.
#include "engine/profile/memory.hpp"

#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

// By node, the places of the plan's tensors that it writes and reads.
struct Ports {
  std::unordered_map<int32_t, std::vector<size_t>> written, read;

  explicit Ports(const PlanRecord& plan) {
    for (size_t place = 0; const TensorRecord& tensor : plan.tensors) {
      written[tensor.producer].push_back(place);
      for (int32_t reader : tensor.readers) read[reader].push_back(place);
      ++place;
    }
  }
};

}  // namespace

std::vector<Lifetime> find_lifetimes(const Activity& activity) {
  constexpr size_t unborn = SIZE_MAX;
  std::vector<Lifetime> lifetimes;
  std::map<uint32_t, Ports> ports;
  // By lane and tensor, the place of its lifetime in the lane's present run.
  std::vector<std::vector<size_t>> current(activity.lane_count);
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const int32_t node = activity.node_of(index);
    const WorkRecord* work = activity.work_of(index);
    if (node == Activity::none || work == nullptr) continue;
    const MessageRecord& message = activity.message(index);
    const Activity::Actor& actor = activity.actors[activity.links[index].receiver];
    const auto plan = activity.trace.plans.find(actor.record.plan);
    if (plan == activity.trace.plans.end() || plan->second.tensors.size() != work->tensor_bytes.size())
      continue;
    std::vector<size_t>& places = current[actor.lane];
    if (message.kind == MessageKind::start) places.clear();
    places.resize(work->tensor_bytes.size(), unborn);
    if (!activity.links[index].fires) continue;

    Ports& own = ports.try_emplace(plan->first, plan->second).first->second;
    for (size_t tensor : own.read[actor.record.node]) {
      if (places[tensor] != unborn)
        lifetimes[places[tensor]].end = std::max(lifetimes[places[tensor]].end, message.finished);
    }
    if (!activity.computes(index)) continue;
    for (size_t tensor : own.written[actor.record.node]) {
      places[tensor] = lifetimes.size();
      // No tensor is so large, and sums of these cannot overflow.
      const int64_t bytes = std::clamp<int64_t>(work->tensor_bytes[tensor], 0, int64_t{1} << 40);
      lifetimes.push_back({&plan->second.tensors[tensor], node, bytes, message.started, message.finished});
    }
  }
  return lifetimes;
}

void accumulate(Points& changes) {
  std::ranges::sort(changes);
  size_t kept = 0;
  for (int64_t value = 0; const auto [time, change] : changes) {
    if (kept == 0 || changes[kept - 1].first != time) ++kept;
    changes[kept - 1] = {time, value += change};
  }
  changes.resize(kept);
}

std::map<int, Points> live_bytes(const Activity& activity, std::span<const Lifetime> lifetimes) {
  std::map<int, Points> ranks;
  for (const Lifetime& one : lifetimes) {
    Points& changes = ranks[activity.nodes[one.node].actor.rank];
    changes.insert(changes.end(), {{one.begin, one.bytes}, {one.end, -one.bytes}});
  }
  for (auto& [rank, changes] : ranks) accumulate(changes);
  return ranks;
}

void profile_memory(const Activity& activity, Profile& profile) {
  const std::vector<Lifetime> lifetimes = find_lifetimes(activity);
  int64_t instant = 0;
  for (const auto& [rank, points] : live_bytes(activity, lifetimes)) {
    const auto [time, bytes] = std::ranges::max(points, {}, &Points::value_type::second);
    if (static_cast<double>(bytes) <= profile.peak_bytes) continue;
    profile.peak_bytes = static_cast<double>(bytes);
    profile.peak_rank = rank;
    profile.peak_ms = milliseconds((instant = time) - activity.begin);
  }
  for (const Lifetime& one : lifetimes) {
    const Activity::Node& node = activity.nodes[one.node];
    if (node.actor.rank != profile.peak_rank || one.begin > instant || one.end <= instant || one.bytes == 0)
      continue;
    const auto bytes = static_cast<double>(one.bytes);
    profile.memory.push_back({one.tensor->name, node.actor.name,
                              node.record == nullptr ? "" : node.record->module, bytes,
                              bytes / profile.peak_bytes, milliseconds(one.end - one.begin)});
  }
  std::ranges::stable_sort(profile.memory, std::greater(), &LiveTensor::bytes);
}

}  // namespace actorflow
