#include "engine/trace/merge.hpp"

#include <algorithm>
#include <optional>

#include "engine/check.hpp"
#include "engine/trace/exchanges.hpp"

namespace actorflow {
namespace {

// Gives one file's ids of some sort new numbers, after those of the files before it. 0 stays 0.
template <class Id>
class Renumbering {
 public:
  void next_file() { base_ = highest_; }
  Id operator()(Id& id) {
    if (id != 0) highest_ = std::max(highest_, id += base_);
    return id;
  }

 private:
  Id base_ = 0, highest_ = 0;
};

template <class Record>
void append(std::vector<Record>& to, std::vector<Record>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from = std::vector<Record>();
}

template <class Record>
void file_anew(std::map<uint32_t, Record>& table, uint32_t id, Record& record) {
  table[id] = std::move(record);
}

class Merger {
 public:
  // The messages stay in the order of the files.
  void add(Trace& part) {
    const int rank = part.processes[0].rank;
    for (auto* ids : {&actors_, &labels_, &plans_}) ids->next_file();
    runs_.next_file();
    for (auto& [id, actor] : part.actors) {
      plans_(actor.plan);
      actor.rank = rank;
      file_anew(whole.actors, actors_(actor.id), actor);
    }
    for (auto& [id, plan] : part.plans) file_anew(whole.plans, plans_(plan.id), plan);
    for (auto& [label, work] : part.work) file_anew(whole.work, labels_(work.label), work);
    for (auto& [old_id, text] : part.labels) {
      uint32_t id = old_id;
      file_anew(whole.labels, labels_(id), text);
    }
    for (MessageRecord& message : part.messages) {
      actors_(message.sender);
      actors_(message.receiver);
      labels_(message.label);
      runs_(message.run);
      message.rank = static_cast<uint16_t>(rank);
    }
    for (DeviceRecord& firing : part.device_times) {
      runs_(firing.run);
      plans_(firing.plan);
    }
    for (LoopRecord& loop : part.loops) actors_(loop.actor);
    ends.push_back(whole.messages.size() + part.messages.size());
    append(whole.messages, part.messages);
    whole.processes.push_back(part.processes[0]);
    whole.is_truncated |= part.is_truncated;
  }

  Trace whole{.processes = {}};
  std::vector<size_t> ends{0};

 private:
  Renumbering<uint32_t> actors_, labels_, plans_;
  Renumbering<uint64_t> runs_;
};

// Finds what to add to each clock's times. No rank leaves an exchange before the data of the others has been
// offered, which bounds the difference between two clocks from both sides.
class Aligner {
 public:
  explicit Aligner(const Trace& trace) : trace_(trace), exchanges_(find_exchanges(trace)) {
    for (const ProcessRecord& process : trace.processes) clock_of_[process.rank] = name_of(process);
  }

  int64_t shift(const ProcessRecord& process) {
    const std::string clock = name_of(process);
    if (const auto known = shifts_.find(clock); known != shifts_.end()) return known->second;
    const int64_t guess = process.clock_offset - trace_.processes[0].clock_offset;
    Bounds bounds;
    for (const TracedExchange& exchange : exchanges_) tighten(bounds, exchange, clock);
    const auto [least, most] = bounds;
    const bool is_possible = least <= guess && guess <= most;
    const bool is_bounded = least != INT64_MIN && most != INT64_MAX;
    return shifts_[clock] = is_possible  ? guess
                            : is_bounded ? least / 2 + most / 2
                                         : std::clamp(guess, least, most);
  }

 private:
  struct Bounds {
    int64_t least = INT64_MIN, most = INT64_MAX;
  };
  struct Stay {
    std::optional<int64_t> last_arrival, first_departure;
  };

  static std::string name_of(const ProcessRecord& process) {
    return process.clock.empty() ? std::to_string(process.rank) : process.clock;
  }

  void tighten(Bounds& bounds, const TracedExchange& exchange, const std::string& clock) const {
    Stay here, aligned;
    for (const TracedExchange::Member& member : exchange.members) {
      const std::string& own = clock_of_.at(member.node->rank);
      if (own == clock) note(here, member, 0);
      if (const auto known = shifts_.find(own); known != shifts_.end()) note(aligned, member, known->second);
    }
    if (aligned.last_arrival && here.first_departure)
      bounds.least = std::max(bounds.least, *aligned.last_arrival - *here.first_departure);
    if (here.last_arrival && aligned.first_departure)
      bounds.most = std::min(bounds.most, *aligned.first_departure - *here.last_arrival);
  }

  // The source of a transfer need not wait for anyone.
  void note(Stay& stay, const TracedExchange::Member& member, int64_t shift) const {
    const std::string& op = member.node->op;
    if (op == "Broadcast") return;
    const int64_t arrival = trace_.messages[member.arrival].started + shift;
    stay.last_arrival = std::max(stay.last_arrival.value_or(arrival), arrival);
    if (op == "Send" || member.departure == no_message) return;
    const int64_t departure = trace_.messages[member.departure].sent + shift;
    stay.first_departure = std::min(stay.first_departure.value_or(departure), departure);
  }

  const Trace& trace_;
  std::vector<TracedExchange> exchanges_;
  std::map<int, std::string> clock_of_;
  std::map<std::string, int64_t> shifts_;
};

void add_shifted(Trace& whole, Trace& part, std::span<MessageRecord> messages, int64_t shift) {
  const auto move = [shift](auto&... time) { ((time += shift), ...); };
  for (MessageRecord& message : messages) move(message.sent, message.started, message.finished);
  for (SpanRecord& span : part.spans) move(span.started, span.finished);
  for (CounterRecord& counter : part.counters) move(counter.time);
  for (DeviceRecord& firing : part.device_times) move(firing.started, firing.finished);
  for (LoopRecord& loop : part.loops) move(loop.time);
  append(whole.spans, part.spans);
  append(whole.counters, part.counters);
  append(whole.device_times, part.device_times);
  append(whole.loops, part.loops);
}

// Each stretch between two of the ends is in order already.
void interleave(std::vector<MessageRecord>& messages, std::span<const size_t> ends) {
  if (ends.size() <= 2) return;
  const size_t middle = ends.size() / 2;
  interleave(messages, ends.first(middle + 1));
  interleave(messages, ends.subspan(middle));
  const auto at = [&](size_t position) { return messages.begin() + static_cast<ptrdiff_t>(position); };
  std::ranges::inplace_merge(at(ends.front()), at(ends[middle]), at(ends.back()), {},
                             &MessageRecord::started);
}

bool are_of_one_job(const Trace& a, const Trace& b) {
  const ProcessRecord &first = a.processes[0], &second = b.processes[0];
  return a.processes.size() == 1 && b.processes.size() == 1 && first.world > 1 &&
         first.world == second.world && first.job == second.job;
}

}  // namespace

Trace merge_traces(std::vector<Trace> ranks) {
  check(!ranks.empty(), "there is no trace to read");
  const auto rank_of = [](const Trace& part) { return part.processes.at(0).rank; };
  std::ranges::sort(ranks, {}, rank_of);
  if (ranks.size() == 1 && (ranks[0].processes.size() > 1 || ranks[0].processes[0].world == 1))
    return std::move(ranks[0]);
  Merger merger;
  for (size_t file = 0; file < ranks.size(); ++file) {
    check(are_of_one_job(ranks[0], ranks[file]),
          "only the traces of one MPI job can be merged; two runs can be compared");
    check(file == 0 || rank_of(ranks[file]) != rank_of(ranks[file - 1]),
          "the trace of rank {} is given twice", rank_of(ranks[file]));
    merger.add(ranks[file]);
  }
  Trace& whole = merger.whole;
  std::vector<int64_t> shifts;
  shifts.reserve(ranks.size());
  for (Aligner aligner(whole); const ProcessRecord& process : whole.processes)
    shifts.push_back(aligner.shift(process));
  for (size_t file = 0; file < ranks.size(); ++file) {
    const size_t first = merger.ends[file], count = merger.ends[file + 1] - first;
    add_shifted(whole, ranks[file], std::span(whole.messages).subspan(first, count), shifts[file]);
  }
  interleave(whole.messages, merger.ends);
  return std::move(whole);
}

Trace read_traces(const std::vector<std::filesystem::path>& paths) {
  std::vector<Trace> ranks;
  ranks.reserve(paths.size());
  for (const auto& path : paths) ranks.push_back(read_trace(path));
  if (ranks.size() == 1 && ranks[0].processes.size() == 1 && ranks[0].processes[0].rank == 0) {
    const int world = std::min(ranks[0].processes[0].world, UINT16_MAX + 1);
    for (int rank = 1; rank < world; ++rank) {
      if (!std::filesystem::exists(rank_file(paths[0], rank))) continue;
      // An earlier job may have left it there.
      Trace part = read_trace(rank_file(paths[0], rank));
      if (are_of_one_job(ranks[0], part)) ranks.push_back(std::move(part));
    }
  }
  InputFiles files;
  for (const Trace& rank : ranks) files.add(rank.files);
  Trace whole = merge_traces(std::move(ranks));
  whole.files = std::move(files);
  return whole;
}

}  // namespace actorflow
