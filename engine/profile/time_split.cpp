// Walks back from the last message to the first, always to whatever it waited for last, and files each
// stretch of the way under what filled it.
#include <utility>

#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

class Ledger {
 public:
  explicit Ledger(const Activity& activity) : activity_(activity), now_(activity.end) {
    for (const SpanRecord& span : activity.trace.spans) spans_[process_key(span.rank)].push_back(&span);
    for (auto& [rank, spans] : spans_) std::ranges::sort(spans, {}, &SpanRecord::started);
  }

  std::map<std::string_view, int64_t> walk() {
    const auto& messages = activity_.trace.messages;
    const auto last = std::ranges::max_element(messages, {}, &MessageRecord::finished);
    MessageIndex index =
        last == messages.end() ? no_message : static_cast<MessageIndex>(last - messages.begin());
    int rank = 0;
    if (index != no_message) back_through_program(last->finished, last->rank);
    for (; index != no_message; index = step_back(index)) rank = activity_.message(index).rank;
    back_through_program(activity_.begin, rank);
    return totals_;
  }

 private:
  int process_key(int rank) const { return activity_.trace.processes.size() > 1 ? rank : 0; }

  void back_to(int64_t time, std::string_view use) {
    if (time < now_) totals_[use] += std::exchange(now_, time) - time;
  }

  // Of two spans that overlap, the one that started later has the time.
  void back_through_program(int64_t time, int rank) {
    std::vector<const SpanRecord*>& spans = spans_[process_key(rank)];
    while (!spans.empty() && now_ > time) {
      const SpanRecord& span = *spans.back();
      back_to(std::max(time, span.finished), spent::program);
      back_to(std::max(time, span.started), span.name);
      if (span.started >= time) spans.pop_back();
    }
    back_to(time, spent::program);
  }

  std::string_view use_of(MessageIndex index) const {
    const ActorRecord& actor = activity_.receiver(index);
    const MessageKind kind = activity_.message(index).kind;
    if (actor.role == ActorRole::dump || kind == MessageKind::dump) return spent::dumps;
    if (actor.role == ActorRole::collective) return spent::communication;
    const int32_t node = activity_.node_of(index);
    if (node == Activity::none) return kind < MessageKind::submit ? spent::planning : spent::supervision;
    const NodeRecord* record = activity_.nodes[node].record;
    if (record != nullptr && record->provider == "collective") return spent::communication;
    return record != nullptr && record->is_conversion ? spent::conversions : spent::compute;
  }

  // It lay in the mailbox while its actor was busy, and not merely until the actor had a thread.
  bool waited_for_joined(MessageIndex index) const {
    const MessageIndex joined = activity_.links[index].joined;
    if (joined == no_message) return false;
    const int64_t sent = activity_.message(index).sent;
    const MessageRecord& before = activity_.message(joined);
    return before.finished > sent &&
           (before.started <= sent || activity_.receiver(index).role == ActorRole::dump);
  }

  // Where the trace lacks a cause, the walk takes up the last handler that had finished by then.
  MessageIndex resume_before(MessageIndex index) {
    while (index != no_message && activity_.message(index).finished >= now_) --index;
    if (index != no_message)
      back_through_program(activity_.message(index).finished, activity_.message(index).rank);
    return index;
  }

  MessageIndex step_back(MessageIndex index) {
    const MessageRecord& message = activity_.message(index);
    const Activity::Link& link = activity_.links[index];
    const std::string_view use = use_of(index);
    const std::string_view wait = use == spent::planning || use == spent::dumps ? use : spent::mailboxes;
    back_to(message.started, use);
    if (waited_for_joined(index)) {
      back_to(activity_.message(link.joined).finished, wait);
      return link.joined;
    }
    back_to(message.sent, wait);
    if (link.cause == no_message) return resume_before(index);
    const int64_t caused = activity_.message(link.cause).finished;
    const ActorRole from = activity_.sender(index).role;
    if (link.sender == Activity::program) back_through_program(caused, message.rank);
    back_to(caused, from == ActorRole::supervisor ? spent::queueing
                    : from == ActorRole::dump     ? spent::dumps
                                                  : spent::communication);
    return link.cause;
  }

  const Activity& activity_;
  int64_t now_;
  std::map<int, std::vector<const SpanRecord*>> spans_;
  std::map<std::string_view, int64_t> totals_;
};

}  // namespace

std::vector<TimeProfile> split_time(const Activity& activity) {
  std::vector<TimeProfile> uses;
  for (const auto& [name, nanoseconds] : Ledger(activity).walk())
    uses.push_back({std::string(name), milliseconds(nanoseconds),
                    static_cast<double>(nanoseconds) / static_cast<double>(activity.end - activity.begin)});
  std::ranges::stable_sort(uses, std::greater(), &TimeProfile::wall_ms);
  return uses;
}

}  // namespace actorflow
