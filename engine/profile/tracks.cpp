#include "engine/profile/tracks.hpp"

#include "engine/check.hpp"

namespace actorflow {
namespace {

// Puts each slice on the first row of its group that is free by then.
class Rows {
 public:
  explicit Rows(std::vector<Tracks::Track>& tracks) : tracks_(tracks) {}

  int32_t place(int rank, std::string_view group, int number, int64_t started, int64_t finished) {
    std::vector<Row>& rows = groups_[{rank, number, group}];
    auto row = std::ranges::find_if(rows, [&](const Row& other) { return other.free_from <= started; });
    if (row == rows.end()) {
      row = rows.insert(row, {static_cast<int32_t>(tracks_.size())});
      tracks_.push_back({rank, number < 0 ? std::string(group) : fmt::format("{} {}", group, number)});
    }
    row->free_from = finished;
    return row->track;
  }

 private:
  struct Row {
    int32_t track;
    int64_t free_from = 0;
  };

  std::vector<Tracks::Track>& tracks_;
  std::map<std::tuple<int, int, std::string_view>, std::vector<Row>> groups_;
};

// Until they are placed, their `track` holds their rank.
std::vector<Tracks::Slice> other_slices(const Activity& activity) {
  std::vector<Tracks::Slice> slices;
  slices.reserve(activity.trace.spans.size());
  for (const SpanRecord& span : activity.trace.spans)
    slices.push_back({span.rank, span.started, std::max(span.started, span.finished), span.name, "program",
                      Activity::none});
  for (const TracedExchange& exchange : activity.exchanges) {
    for (const auto& [node, arrival, departure] : exchange.members) {
      if (departure == no_message) continue;
      const int64_t started = activity.message(arrival).sent;
      slices.push_back({node->rank, started, std::max(started, activity.message(departure).sent), node->name,
                        "exchanges", activity.actors[activity.links[arrival].sender].node});
    }
  }
  for (const auto& [node, firing] : activity.device_times) {
    const ActorRecord& actor = activity.nodes[node].actor;
    slices.push_back({actor.rank, firing->started, firing->finished, actor.name, "device", node});
  }
  std::ranges::stable_sort(slices, {}, &Tracks::Slice::started);
  return slices;
}

}  // namespace

Tracks::Tracks(const Activity& activity) : others(other_slices(activity)) {
  Rows rows(tracks);
  of_handler.reserve(activity.size());
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const MessageRecord& message = activity.message(index);
    const ActorRecord& owner =
        message.kind == MessageKind::exchange ? activity.sender(index) : activity.receiver(index);
    of_handler.push_back(rows.place(owner.rank, "thread", message.thread, message.started, message.finished));
  }
  for (Slice& slice : others)
    slice.track = rows.place(slice.track, slice.category, -1, slice.started, slice.finished);
}

std::string_view slice_name(const Activity& activity, MessageIndex index) {
  const MessageRecord& message = activity.message(index);
  if (activity.node_of(index) != Activity::none) return activity.receiver(index).name;
  if (message.kind == MessageKind::exchange) return activity.sender(index).name;
  const std::string_view label = activity.trace.label(message.label);
  return label.empty() ? format_as(message.kind) : label;
}

std::string_view slice_category(const Activity& activity, MessageIndex index) {
  return activity.message(index).kind < MessageKind::submit ? "planning"
                                                            : format_as(activity.receiver(index).role);
}

std::vector<Counter> counters_of(const Activity& activity) {
  std::map<std::pair<int, std::string_view>, Points> series;
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const MessageRecord& message = activity.message(index);
    const ActorRecord& receiver = activity.receiver(index);
    auto& depth = series[{receiver.rank, "mailbox depth"}];
    depth.insert(depth.end(), {{message.sent, 1}, {message.started, -1}});
    if (receiver.role != ActorRole::dump) continue;
    auto& backlog = series[{receiver.rank, "dump backlog"}];
    backlog.insert(backlog.end(), {{message.sent, message.bytes}, {message.finished, -message.bytes}});
  }
  for (auto& [key, points] : series) accumulate(points);
  for (const CounterRecord& sample : activity.trace.counters)
    series[{sample.rank, sample.name}].emplace_back(std::clamp(sample.time, activity.begin, activity.end),
                                                    sample.value);

  std::vector<Counter> counters;
  counters.reserve(series.size());
  for (auto& [key, points] : series)
    counters.push_back({key.first, std::string(key.second), std::move(points)});
  return counters;
}

Points thinned(const Points& points, size_t stretches) {
  Points kept;
  const size_t stride = points.size() / stretches + 1;
  for (size_t first = 0; first < points.size(); first += stride) {
    const auto stretch = std::span(points).subspan(first, std::min(stride, points.size() - first));
    const auto peak = std::ranges::max_element(stretch, {}, &Points::value_type::second);
    if (&*peak != &stretch.back()) kept.push_back(*peak);
    kept.push_back(stretch.back());
  }
  return kept;
}

}  // namespace actorflow
