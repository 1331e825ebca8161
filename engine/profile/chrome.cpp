// The Trace Event Format: a process for each rank, a thread for each track, and a flow for each message.
#include <set>

#include "engine/check.hpp"
#include "engine/files/output.hpp"
#include "engine/profile/exports.hpp"
#include "engine/profile/report_json.hpp"
#include "engine/profile/tracks.hpp"

namespace actorflow {
namespace {

constexpr size_t buffer_bytes = 1 << 20;

// Its shortest decimal form is exact, so slices which touch do not come to overlap.
double microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

// A trace may have millions of events, so each is written out as soon as it is made.
class ChromeWriter {
 public:
  ChromeWriter(const std::filesystem::path& path, const Activity& activity)
      : activity_(activity), tracks_(activity), file_(path) {}

  void write() {
    file_.write(R"({"displayTimeUnit":"ns","traceEvents":[)");
    name_tracks();
    for (MessageIndex index = 0; index < activity_.size(); ++index) {
      add_handler(index);
      add_flow(index);
    }
    for (const Tracks::Slice& slice : tracks_.others) add_slice(slice, ReportJson::object());
    for (const Counter& counter : counters_of(activity_)) {
      for (const auto& [time, value] : counter.points)
        event({{"ph", "C"},
               {"name", counter.name},
               {"pid", pid(counter.rank)},
               {"ts", at(time)},
               {"args", {{"value", value}}}});
    }
    const ReportJson other{{"is_truncated", activity_.trace.is_truncated},
                           {"is_virtual", activity_.trace.processes[0].is_virtual}};
    file_.write(buffer_ + "\n],\"otherData\":" + json_text(other) + "}\n");
    file_.publish();
  }

 private:
  // Viewers take 0 for the kernel's idle task.
  static int64_t pid(int rank) { return int64_t{rank} + 1; }
  double at(int64_t time) const { return microseconds(std::max<int64_t>(time - activity_.begin, 0)); }

  void event_on(int32_t track, ReportJson fields) {
    fields["pid"] = pid(tracks_.tracks[track].rank);
    fields["tid"] = tid_base + track;
    event(fields);
  }

  void event(const ReportJson& fields) {
    buffer_.append(std::exchange(separator_, ",\n")).append(json_text(fields));
    if (buffer_.size() < buffer_bytes) return;
    file_.write(buffer_);
    buffer_.clear();
  }

  void name_tracks() {
    std::set<int> ranks;
    for (int32_t place = 0; const Tracks::Track& track : tracks_.tracks) {
      if (ranks.insert(track.rank).second)
        event({{"ph", "M"},
               {"name", "process_name"},
               {"pid", pid(track.rank)},
               {"args", {{"name", fmt::format("rank {}", track.rank)}}}});
      event_on(place++, {{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", track.name}}}});
    }
  }

  void add_slice(const Tracks::Slice& slice, ReportJson arguments) {
    event_on(slice.track, {{"ph", "X"},
                           {"name", slice.name},
                           {"cat", slice.category},
                           {"ts", at(slice.started)},
                           {"dur", microseconds(slice.finished - slice.started)},
                           {"args", std::move(arguments)}});
  }

  void add_handler(MessageIndex index) {
    const MessageRecord& message = activity_.message(index);
    ReportJson arguments{{"kind", format_as(message.kind)},
                         {"from", activity_.sender(index).name},
                         {"to", activity_.receiver(index).name},
                         {"bytes", message.bytes},
                         {"run", message.run},
                         {"step", message.step},
                         {"waited_us", microseconds(message.started - message.sent)}};
    if (const int32_t place = activity_.node_of(index); place != Activity::none) {
      const Activity::Node& node = activity_.nodes[place];
      arguments["op"] = node.actor.op;
      arguments["kernel"] = node.record ? node.record->kernel : "";
    }
    add_slice({tracks_.of_handler[index], message.started, message.finished, slice_name(activity_, index),
               slice_category(activity_, index)},
              std::move(arguments));
  }

  // A viewer ties each end to the slice that encloses it.
  void add_flow(MessageIndex index) {
    const Activity::Link& link = activity_.links[index];
    if (link.cause == no_message || link.sender == Activity::program) return;
    const MessageRecord &message = activity_.message(index), &cause = activity_.message(link.cause);
    const int64_t sent = std::max(cause.started, std::min(message.sent, cause.finished - 1));
    const std::string_view name = format_as(message.kind);
    event_on(tracks_.of_handler[link.cause],
             {{"ph", "s"}, {"name", name}, {"cat", "message"}, {"id", index}, {"ts", at(sent)}});
    event_on(tracks_.of_handler[index], {{"ph", "f"},
                                         {"bp", "e"},
                                         {"name", name},
                                         {"cat", "message"},
                                         {"id", index},
                                         {"ts", at(message.started)}});
  }

  // Above every pid, since a thread with its process's number counts as that process's main thread.
  static constexpr int64_t tid_base = 100'000;

  const Activity& activity_;
  Tracks tracks_;
  OutputFile file_;
  std::string buffer_;
  std::string_view separator_ = "\n";
};

}  // namespace

void write_chrome_trace(const std::filesystem::path& path, const Activity& activity) {
  ChromeWriter(path, activity).write();
}

}  // namespace actorflow
