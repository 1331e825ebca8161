// What each rank computed and sent, and which one the others waited for.
#include <set>

#include "engine/collective/kinds.hpp"
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

// A straggler is behind its peers by this part of their own time, and by this part of a step.
constexpr double straggling_ratio = 0.25, least_step_share = 0.05;

// A union of stretches of time, which are added in the order of their beginnings.
class Stretches {
 public:
  void add(int64_t begin, int64_t end) {
    if (list_.empty() || begin > list_.back().second) list_.emplace_back(begin, end);
    list_.back().second = std::max(list_.back().second, end);
  }

  double ms() const {
    int64_t sum = 0;
    for (const auto& [begin, end] : list_) sum += end - begin;
    return milliseconds(sum);
  }

  double shared_ms(const Stretches& other) const {
    int64_t sum = 0;
    for (auto a = list_.begin(), b = other.list_.begin(); a != list_.end() && b != other.list_.end();) {
      sum += std::max<int64_t>(0, std::min(a->second, b->second) - std::max(a->first, b->first));
      ++(a->second < b->second ? a : b);
    }
    return milliseconds(sum);
  }

 private:
  std::vector<std::pair<int64_t, int64_t>> list_;
};

struct Rank {
  Stretches computing, communicating;
  // By step: how late it began, and then its time in nodes.
  std::unordered_map<int32_t, double> own_ms;
  // The ranks that do the same work as it, since they join in its collectives.
  std::set<int> peers;
};

bool is_transfer(const TracedExchange::Member& member) {
  return collective_of_operator(member.node->op) == CollectiveKind::transfer;
}

std::map<int, Rank> gather(const Activity& activity) {
  std::map<int, Rank> ranks;
  std::vector<std::pair<MessageIndex, MessageIndex>> flights;
  std::set<std::string_view> keys;
  for (const TracedExchange& exchange : activity.exchanges) {
    const bool is_new = keys.insert(exchange.key).second;
    for (const TracedExchange::Member& member : exchange.members) {
      if (member.departure != no_message) flights.emplace_back(member.arrival, member.departure);
      if (!is_new || is_transfer(member)) continue;
      for (const TracedExchange::Member& other : exchange.members)
        ranks[member.node->rank].peers.insert(other.node->rank);
    }
  }
  std::ranges::sort(flights);
  for (const auto& [arrival, departure] : flights)
    ranks[activity.sender(arrival).rank].communicating.add(activity.message(arrival).started,
                                                           activity.message(departure).sent);

  for (MessageIndex index = 0; index < activity.size(); ++index) {
    if (activity.node_of(index) == Activity::none) continue;
    const MessageRecord& message = activity.message(index);
    Rank& rank = ranks[activity.receiver(index).rank];
    rank.computing.add(message.started, message.finished);
    // In one process, a rank begins late only for want of a thread.
    const int32_t step = activity.links[index].step;
    const int64_t late = activity.trace.processes.size() > 1 ? message.sent - activity.steps[step].begin : 0;
    rank.own_ms.try_emplace(step, milliseconds(late)).first->second += milliseconds(activity.duration(index));
  }
  return ranks;
}

// What a member gives each other one, if each sends straight to all the others.
double bytes_to_each(const TracedExchange::Member& member, double bytes, double members) {
  const std::string& op = member.node->op;
  if (op == "Receive") return 0;
  const auto kind = collective_of_operator(op);
  if (kind && row_of(*kind).shares_sum()) return 2 * bytes / members;
  return kind && row_of(*kind).scatters ? bytes / members : bytes;
}

std::vector<RankTraffic> traffic_of(const Activity& activity) {
  // Ranks repeat their exchanges, so those are summed before each is spread over all its pairs.
  struct Sum {
    const TracedExchange* first = nullptr;
    int64_t count = 0;
    std::map<int, double> bytes;
  };
  std::map<std::string_view, Sum> sums;
  for (const TracedExchange& exchange : activity.exchanges) {
    Sum& sum = sums[exchange.key];
    if (sum.first == nullptr || exchange.members.size() > sum.first->members.size()) sum.first = &exchange;
    ++sum.count;
    for (const TracedExchange::Member& member : exchange.members)
      sum.bytes[member.node->rank] += static_cast<double>(activity.message(member.arrival).bytes);
  }
  std::map<std::pair<int, int>, RankTraffic> pairs;
  for (auto& [key, sum] : sums) {
    const auto& members = sum.first->members;
    for (const TracedExchange::Member& member : members) {
      const int from = member.node->rank;
      const double bytes = bytes_to_each(member, sum.bytes[from], static_cast<double>(members.size()));
      for (const TracedExchange::Member& other : members) {
        const int to = other.node->rank;
        if (to == from || bytes == 0) continue;
        RankTraffic& traffic = pairs.try_emplace({from, to}, RankTraffic{from, to}).first->second;
        traffic.exchanges += sum.count;
        traffic.bytes += bytes;
      }
    }
  }
  std::vector<RankTraffic> list;
  list.reserve(pairs.size());
  for (const auto& [pair, traffic] : pairs) list.push_back(traffic);
  return list;
}

// A pipeline's stages have no peers, and are measured against each other.
double peers_ms(int rank, const std::set<int>& peers, const std::map<int, double>& own_ms) {
  std::vector<double> times;
  for (const auto& [other, ms] : own_ms) {
    if (other != rank && (peers.size() <= 1 || peers.contains(other))) times.push_back(ms);
  }
  return times.empty() ? own_ms.at(rank) : median(std::move(times));
}

}  // namespace

void profile_ranks(const Activity& activity, Profile& profile) {
  const std::map<int, Rank> ranks = gather(activity);
  profile.traffic = traffic_of(activity);
  std::map<int, double> own_ms;
  for (const auto& [number, rank] : ranks) {
    std::vector<double> times;
    times.reserve(rank.own_ms.size());
    for (const auto& [step, ms] : rank.own_ms) times.push_back(ms);
    own_ms[number] = median(std::move(times));
  }
  std::map<int64_t, double> sent_bytes;
  for (const RankTraffic& traffic : profile.traffic) sent_bytes[traffic.from] += traffic.bytes;

  double worst_ms = least_step_share * profile.step_ms;
  for (const auto& [number, rank] : ranks) {
    const double usual_ms = peers_ms(number, rank.peers, own_ms), behind_ms = own_ms[number] - usual_ms;
    const double communication_ms = rank.communicating.ms(),
                 overlap_ms = rank.communicating.shared_ms(rank.computing);
    profile.ranks.push_back({number, rank.computing.ms(), communication_ms, overlap_ms,
                             communication_ms - overlap_ms, behind_ms, sent_bytes[number]});
    if (behind_ms > std::max(worst_ms, straggling_ratio * usual_ms)) {
      worst_ms = behind_ms;
      profile.straggler = number;
    }
  }
}

}  // namespace actorflow
