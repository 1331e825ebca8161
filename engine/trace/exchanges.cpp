#include "engine/trace/exchanges.hpp"

#include <unordered_map>

namespace actorflow {
namespace {

class ExchangeFinder {
 public:
  explicit ExchangeFinder(const Trace& trace) : trace_(trace) {}

  void arrive(MessageIndex index, const MessageRecord& message) {
    const auto node = trace_.actors.find(message.sender);
    if (node == trace_.actors.end()) return;
    const std::string_view key = trace_.label(message.label);
    Series& series = series_[{message.step, key}];
    const size_t position = series.positions[node->second.rank]++;
    if (position == series.exchanges.size()) {
      series.exchanges.push_back(found.size());
      found.push_back({key});
    }
    std::vector<TracedExchange::Member>& members = found[series.exchanges[position]].members;
    waiting_[message.sender] = {series.exchanges[position], members.size()};
    members.push_back({&node->second, index});
  }

  // A node has one exchange in flight at most.
  void depart(MessageIndex index, const MessageRecord& message) {
    const auto entry = waiting_.find(message.receiver);
    if (entry == waiting_.end()) return;
    const auto [exchange, member] = entry->second;
    found[exchange].members[member].departure = index;
    waiting_.erase(entry);
  }

  std::vector<TracedExchange> found;

 private:
  struct Series {
    std::map<int, size_t> positions;
    std::vector<size_t> exchanges;
  };

  const Trace& trace_;
  std::map<std::pair<uint64_t, std::string_view>, Series> series_;
  std::unordered_map<uint32_t, std::pair<size_t, size_t>> waiting_;
};

}  // namespace

std::vector<TracedExchange> find_exchanges(const Trace& trace) {
  ExchangeFinder finder(trace);
  for (MessageIndex index = 0; const MessageRecord& message : trace.messages) {
    if (message.kind == MessageKind::exchange) finder.arrive(index, message);
    if (message.kind == MessageKind::resume) finder.depart(index, message);
    ++index;
  }
  return std::move(finder.found);
}

}  // namespace actorflow
