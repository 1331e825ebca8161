// The Trace Event Format: a process for each rank, a thread for each track, and a flow for each message.
#include <set>

#include "engine/check.hpp"
#include "engine/files/output.hpp"
#include "engine/profile/exports.hpp"
#include "engine/profile/tables.hpp"
#include "engine/profile/tracks.hpp"

namespace actorflow {
namespace {

constexpr size_t buffer_bytes = 1 << 20;

// Exact, so that slices which touch do not come to overlap.
std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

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
    for (const Tracks::Slice& slice : tracks_.others) add_slice(slice, "");
    for (const Counter& counter : counters_of(activity_)) {
      const std::string name = json_string(counter.name);
      for (const auto& [time, value] : counter.points)
        event(R"("ph":"C","name":{},"pid":{},"ts":{},"args":{{"value":{}}})", name, pid(counter.rank),
              at(time), value);
    }
    file_.write(buffer_ + fmt::format("\n],\"otherData\":{{\"is_truncated\":{},\"is_virtual\":{}}}}}\n",
                                      activity_.trace.is_truncated, activity_.trace.processes[0].is_virtual));
    file_.publish();
  }

 private:
  // Viewers take 0 for the kernel's idle task.
  static int64_t pid(int rank) { return int64_t{rank} + 1; }
  std::string at(int64_t time) const { return microseconds(std::max<int64_t>(time - activity_.begin, 0)); }
  std::string on(int32_t track) const {
    return fmt::format(R"("pid":{},"tid":{})", pid(tracks_.tracks[track].rank), tid_base + track);
  }

  template <class... Args>
  void event(fmt::format_string<Args...> fields, Args&&... args) {
    buffer_ += std::exchange(opening_, ",\n{");
    fmt::format_to(std::back_inserter(buffer_), fields, std::forward<Args>(args)...);
    buffer_ += '}';
    if (buffer_.size() < buffer_bytes) return;
    file_.write(buffer_);
    buffer_.clear();
  }

  void name_tracks() {
    std::set<int> ranks;
    for (int32_t place = 0; const Tracks::Track& track : tracks_.tracks) {
      if (ranks.insert(track.rank).second)
        event(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}})", pid(track.rank),
              track.rank);
      event(R"("ph":"M","name":"thread_name",{},"args":{{"name":{}}})", on(place++), json_string(track.name));
    }
  }

  void add_slice(const Tracks::Slice& slice, std::string_view arguments) {
    event(R"("ph":"X","name":{},"cat":"{}",{},"ts":{},"dur":{},"args":{{{}}})", json_string(slice.name),
          slice.category, on(slice.track), at(slice.started), microseconds(slice.finished - slice.started),
          arguments);
  }

  void add_handler(MessageIndex index) {
    const MessageRecord& message = activity_.message(index);
    std::string arguments = fmt::format(
        R"("kind":"{}","from":{},"to":{},"bytes":{},"run":{},"step":{},"waited_us":{})", message.kind,
        json_string(activity_.sender(index).name), json_string(activity_.receiver(index).name), message.bytes,
        message.run, message.step, microseconds(message.started - message.sent));
    if (const int32_t place = activity_.node_of(index); place != Activity::none) {
      const Activity::Node& node = activity_.nodes[place];
      arguments += fmt::format(R"(,"op":{},"kernel":{})", json_string(node.actor.op),
                               json_string(node.record ? node.record->kernel : ""));
    }
    add_slice({tracks_.of_handler[index], message.started, message.finished, slice_name(activity_, index),
               slice_category(activity_, index)},
              arguments);
  }

  // A viewer ties each end to the slice that encloses it.
  void add_flow(MessageIndex index) {
    const Activity::Link& link = activity_.links[index];
    if (link.cause == no_message || link.sender == Activity::program) return;
    const MessageRecord &message = activity_.message(index), &cause = activity_.message(link.cause);
    const int64_t sent = std::max(cause.started, std::min(message.sent, cause.finished - 1));
    event(R"("ph":"s","name":"{}","cat":"message","id":{},{},"ts":{})", message.kind, index,
          on(tracks_.of_handler[link.cause]), at(sent));
    event(R"("ph":"f","bp":"e","name":"{}","cat":"message","id":{},{},"ts":{})", message.kind, index,
          on(tracks_.of_handler[index]), at(message.started));
  }

  // Above every pid, since a thread with its process's number counts as that process's main thread.
  static constexpr int64_t tid_base = 100'000;

  const Activity& activity_;
  Tracks tracks_;
  OutputFile file_;
  std::string buffer_;
  std::string_view opening_ = "\n{";
};

}  // namespace

void write_chrome_trace(const std::filesystem::path& path, const Activity& activity) {
  ChromeWriter(path, activity).write();
}

}  // namespace actorflow
