// The Trace Event Format: a process for each rank, a thread for each track, and a flow for each message.
#include <set>

#include "engine/check.hpp"
#include "engine/files/output.hpp"
#include "engine/profile/exports.hpp"
#include "engine/profile/ideal_schedule.hpp"
#include "engine/profile/report_json.hpp"
#include "engine/profile/tracks.hpp"

namespace actorflow {
namespace {

constexpr size_t buffer_bytes = 1 << 20;

// A message takes 600 bytes with its arrow, and a bare slice 150. So a trace that is longer than the first
// keeps only the longest handlers that did any work, and the arrows of the critical paths.
constexpr MessageIndex max_detailed = 10'000;
constexpr size_t max_slices = 100'000, max_counter_points = 10'000;

// Nanoseconds, written as microseconds. That is exact, so slices which touch do not come to overlap.
std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

// A trace may have millions of events, so each is written out as text as soon as it is made.
class ChromeWriter {
 public:
  ChromeWriter(const std::filesystem::path& path, const Activity& activity)
      : activity_(activity),
        tracks_(activity),
        file_(path),
        is_detailed_(activity.size() <= max_detailed),
        is_kept_(activity.size(), is_detailed_) {}

  void write() {
    file_.write(R"({"displayTimeUnit":"ns","traceEvents":[)");
    name_tracks();
    if (!is_detailed_) choose_handlers();
    for (MessageIndex index = 0; index < activity_.size(); ++index) {
      if (is_kept_[index]) add_handler(index);
      if (is_detailed_) add_flow(index);
    }
    if (!is_detailed_) add_critical_flows();
    for (size_t place : longest(tracks_.others.size(), max_slices, [&](size_t other) {
           return tracks_.others[other].finished - tracks_.others[other].started;
         }))
      add_slice(tracks_.others[place], "");
    add_counters();
    const ReportJson other{{"is_truncated", activity_.trace.is_truncated},
                           {"is_virtual", activity_.trace.processes[0].is_virtual},
                           {"handlers_left_out", std::ranges::count(is_kept_, false)}};
    file_.write(buffer_ + "\n],\"otherData\":" + json_text(other) + "}\n");
    file_.publish();
  }

 private:
  // Viewers take 0 for the kernel's idle task.
  static int64_t pid(int rank) { return int64_t{rank} + 1; }
  std::string at(int64_t time) const { return microseconds(std::max<int64_t>(time - activity_.begin, 0)); }

  // Names repeat, so each is escaped once.
  const std::string& quoted(std::string_view text) {
    auto found = quoted_.find(text);
    if (found == quoted_.end()) found = quoted_.emplace(text, json_text(text)).first;
    return found->second;
  }

  template <class... Arguments>
  void event(fmt::format_string<Arguments...> fields, Arguments&&... arguments) {
    buffer_.append(std::exchange(separator_, ",\n")).push_back('{');
    fmt::format_to(std::back_inserter(buffer_), fields, std::forward<Arguments>(arguments)...);
    buffer_.push_back('}');
    if (buffer_.size() < buffer_bytes) return;
    file_.write(buffer_);
    buffer_.clear();
  }

  void name_tracks() {
    std::set<int> ranks;
    for (const Tracks::Track& track : tracks_.tracks) {
      if (ranks.insert(track.rank).second)
        event(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}})", pid(track.rank),
              track.rank);
      places_.push_back(fmt::format(R"("pid":{},"tid":{})", pid(track.rank), tid_base + places_.size()));
      event(R"("ph":"M","name":"thread_name",{},"args":{{"name":{}}})", places_.back(), quoted(track.name));
    }
  }

  // Most handlers only count an input, or pass on an offer.
  void choose_handlers() {
    const auto weight = [&](size_t place) {
      const auto index = static_cast<MessageIndex>(place);
      const MessageKind kind = activity_.message(index).kind;
      const bool works =
          kind == MessageKind::stage ||
          (kind >= MessageKind::submit && (kind != MessageKind::data || activity_.links[index].sends));
      return works || activity_.duration(index) >= least_notable_ns ? activity_.duration(index) : -1;
    };
    for (size_t place : longest(activity_.size(), max_slices, weight)) is_kept_[place] = weight(place) >= 0;
  }

  void add_slice(const Tracks::Slice& slice, std::string_view arguments) {
    event(R"("ph":"X","name":{},"cat":"{}","ts":{},"dur":{},{},"args":{{{}}})", quoted(slice.name),
          slice.category, at(slice.started), microseconds(slice.finished - slice.started),
          places_[slice.track], arguments);
  }

  void add_handler(MessageIndex index) {
    const MessageRecord& message = activity_.message(index);
    std::string arguments = fmt::format(R"("step":{})", message.step);
    const auto add = [&](std::string_view key, const auto& value) {
      fmt::format_to(std::back_inserter(arguments), R"(,"{}":{})", key, value);
    };
    if (is_detailed_) {
      add("kind", quoted(format_as(message.kind)));
      add("from", quoted(activity_.sender(index).name));
      add("to", quoted(activity_.receiver(index).name));
      add("bytes", message.bytes);
      add("run", message.run);
      add("waited_us", microseconds(message.started - message.sent));
    }
    if (const int32_t place = activity_.node_of(index); place != Activity::none) {
      const Activity::Node& node = activity_.nodes[place];
      add("op", quoted(node.actor.op));
      if (is_detailed_) add("kernel", quoted(node.kernel()));
      if (node.record != nullptr && !node.record->module.empty()) add("module", quoted(node.record->module));
    }
    add_slice({tracks_.of_handler[index], message.started, message.finished, slice_name(activity_, index),
               slice_category(activity_, index)},
              arguments);
  }

  // A viewer ties each end to the slice that encloses it.
  void add_flow(MessageIndex index) {
    const Activity::Link& link = activity_.links[index];
    if (link.cause == no_message || link.sender == Activity::program || !is_kept_[index] ||
        !is_kept_[link.cause])
      return;
    const MessageRecord &message = activity_.message(index), &cause = activity_.message(link.cause);
    const int64_t sent = std::max(cause.started, std::min(message.sent, cause.finished - 1));
    const std::string_view name = format_as(message.kind);
    event(R"("ph":"s","name":"{}","cat":"message","id":{},"ts":{},{})", name, index, at(sent),
          places_[tracks_.of_handler[link.cause]]);
    event(R"("ph":"f","bp":"e","name":"{}","cat":"message","id":{},"ts":{},{})", name, index,
          at(message.started), places_[tracks_.of_handler[index]]);
  }

  // Along one track the path is plain to see.
  void add_critical_flows() {
    const IdealSchedule steps(activity_, IdealSchedule::Scope::each_step);
    for (int32_t step = 0; step < std::ssize(activity_.steps); ++step) {
      for (const IdealSchedule::Leg& leg : steps.critical_path(step)) {
        const MessageIndex cause = activity_.links[leg.message].cause;
        if (cause != no_message && tracks_.of_handler[cause] != tracks_.of_handler[leg.message])
          add_flow(leg.message);
      }
    }
  }

  void add_counters() {
    const std::vector<Counter> counters = counters_of(activity_);
    for (const Counter& counter : counters) {
      for (const auto& [time, value] : thinned(counter.points, max_counter_points / counters.size() + 1))
        event(R"("ph":"C","name":{},"pid":{},"ts":{},"args":{{"value":{}}})", quoted(counter.name),
              pid(counter.rank), at(time), value);
    }
  }

  // Above every pid, since a thread with its process's number counts as that process's main thread.
  static constexpr size_t tid_base = 100'000;
  static constexpr int64_t least_notable_ns = 20'000;

  const Activity& activity_;
  Tracks tracks_;
  OutputFile file_;
  bool is_detailed_;
  std::vector<bool> is_kept_;
  // By track, its fields in an event.
  std::vector<std::string> places_;
  std::map<std::string, std::string, std::less<>> quoted_;
  std::string buffer_;
  std::string_view separator_ = "\n";
};

}  // namespace

void write_chrome_trace(const std::filesystem::path& path, const Activity& activity) {
  ChromeWriter(path, activity).write();
}

}  // namespace actorflow
