// Puts a profile into the page of engine/profile/page/: its tables as JSON, and its slices as packed columns.
#include <openssl/evp.h>

#include <numeric>
#include <set>

#include "engine/check.hpp"
#include "engine/files/output.hpp"
#include "engine/profile/analysis.hpp"
#include "engine/profile/exports.hpp"
#include "engine/profile/tables.hpp"
#include "engine/profile/tracks.hpp"

namespace actorflow {
namespace {

constexpr std::string_view page =
#include "embedded/profile_page.inc"
    ;
constexpr std::string_view data_mark = "{{data}}";

// A browser holds these with ease. Beyond them, the shortest slices and rows are left out.
constexpr size_t max_handlers = 2'000'000, max_rows = 50'000, max_points = 20'000;

template <class Range, class Format>
std::string json_list(const Range& range, const Format& format) {
  std::string json = "[";
  for (const auto& element : range) json += (json.size() > 1 ? "," : "") + std::string(format(element));
  return json + "]";
}

template <class T>
std::string packed(const std::vector<T>& column) {
  const size_t size = column.size() * sizeof(T);
  std::string text((size + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(column.data()), static_cast<int>(size));
  return '"' + text + '"';
}

// Times are nanoseconds from the trace's beginning.
class Slices {
 public:
  Slices(const Activity& activity, const Tracks& tracks, const IdealSchedule& steps) : activity_(activity) {
    std::vector<bool> is_critical(activity.size());
    for (int32_t step = 0; step < std::ssize(activity.steps); ++step) {
      for (const IdealSchedule::Leg& leg : steps.critical_path(step)) is_critical[leg.message] = true;
    }
    std::vector<int32_t> places(activity.size(), -1);
    for (MessageIndex index : longest_handlers()) {
      const MessageRecord& message = activity.message(index);
      const Activity::Link& link = activity.links[index];
      places[index] = static_cast<int32_t>(starts_.size());
      add({tracks.of_handler[index], message.started, message.finished, slice_name(activity, index),
           slice_category(activity, index), activity.node_of(index)});
      waits_.back() = static_cast<float>(message.started - message.sent);
      if (link.cause != no_message && link.sender != Activity::program) causes_.back() = places[link.cause];
      criticals_.back() = is_critical[index];
    }
    left_out = activity.size() - std::ssize(starts_);
    for (const Tracks::Slice& slice : tracks.others) add(slice);
  }

  std::string json() const {
    const std::string styles = json_list(styles_, [](const Style& style) {
      const auto& [node, category, name] = style;
      return fmt::format(R"({{"name":{},"category":"{}","node":{}}})", json_string(name), category, node);
    });
    return fmt::format(
        R"({{"styles":{},"start":{},"duration":{},"wait":{},"track":{},"style":{},"cause":{},"critical":{}}})",
        styles, packed(starts_), packed(durations_), packed(waits_), packed(tracks_), packed(style_places_),
        packed(causes_), packed(criticals_));
  }

  int64_t left_out = 0;

 private:
  using Style = std::tuple<int32_t, std::string_view, std::string_view>;

  std::vector<MessageIndex> longest_handlers() const {
    std::vector<MessageIndex> kept(activity_.size());
    std::iota(kept.begin(), kept.end(), 0);
    if (kept.size() <= max_handlers) return kept;
    std::ranges::nth_element(kept, kept.begin() + max_handlers, std::greater(),
                             [&](MessageIndex index) { return activity_.duration(index); });
    kept.resize(max_handlers);
    std::ranges::sort(kept);
    return kept;
  }

  void add(const Tracks::Slice& slice) {
    const auto [style, is_new] =
        known_styles_.try_emplace({slice.node, slice.category, slice.name}, styles_.size());
    if (is_new) styles_.push_back(style->first);
    starts_.push_back(static_cast<double>(slice.started - activity_.begin));
    durations_.push_back(static_cast<float>(slice.finished - slice.started));
    waits_.push_back(0);
    tracks_.push_back(slice.track);
    style_places_.push_back(style->second);
    causes_.push_back(-1);
    criticals_.push_back(0);
  }

  const Activity& activity_;
  std::map<Style, int32_t> known_styles_;
  std::vector<Style> styles_;
  std::vector<double> starts_;
  std::vector<float> durations_, waits_;
  std::vector<int32_t> tracks_, style_places_, causes_;
  std::vector<uint8_t> criticals_;
};

// Where there are too many points, each stretch of them keeps its peak and its last.
std::string counter_json(const Counter& counter, int64_t begin) {
  std::vector<double> times, values;
  const std::span points(counter.points);
  const size_t stride = points.size() / max_points + 1;
  for (size_t first = 0; first < points.size(); first += stride) {
    const auto stretch = points.subspan(first, std::min(stride, points.size() - first));
    const auto* peak = &*std::ranges::max_element(stretch, {}, &std::pair<int64_t, int64_t>::second);
    for (const auto* point : std::set{peak, &stretch.back()}) {
      times.push_back(static_cast<double>(point->first - begin));
      values.push_back(static_cast<double>(point->second));
    }
  }
  return fmt::format(R"({{"rank":{},"name":{},"time":{},"value":{}}})", counter.rank,
                     json_string(counter.name), packed(times), packed(values));
}

std::string negotiation_json(const NodeRecord* record) {
  const std::string offers = json_list(record->offers, [](const OfferRecord& offer) {
    return fmt::format(R"({{"kernel":{},"provider":{},"forms":{},"cost":{},"is_chosen":{},"rejection":{}}})",
                       json_string(offer.kernel), json_string(offer.provider), json_string(offer.forms),
                       offer.cost, offer.is_chosen, json_string(offer.rejection));
  });
  return fmt::format(R"({{"offers":{},"story":{}}})", offers, json_string(record->story));
}

// The nodes in the order in which they first passed on their results, and the edges between them.
std::string graph_json(const Activity& activity, const IdealSchedule& steps) {
  std::set<std::pair<int32_t, int32_t>> edges;
  std::vector<int32_t> order;
  std::vector<bool> has_fired(activity.nodes.size());
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    const int32_t node = activity.node_of(index), from = activity.actors[activity.links[index].sender].node;
    if (node == Activity::none || has_fired[node]) continue;
    if (activity.message(index).kind == MessageKind::data && from != Activity::none)
      edges.emplace(from, node);
    has_fired[node] = activity.links[index].fires;
    if (has_fired[node]) order.push_back(node);
  }
  std::vector<int32_t> path;
  if (const int32_t typical = typical_step(activity); typical != Activity::none) {
    for (const IdealSchedule::Leg& leg : steps.critical_path(typical))
      path.push_back(activity.node_of(leg.message));
  }
  std::erase(path, Activity::none);

  // Ranks that share a plan share its negotiations.
  std::map<const NodeRecord*, int32_t> places;
  std::vector<const NodeRecord*> records;
  const std::string nodes = json_list(activity.nodes, [&](const Activity::Node& node) {
    if (node.record != nullptr && places.emplace(node.record, records.size()).second)
      records.push_back(node.record);
    return fmt::format(R"({{"name":{},"op":{},"graph":{},"rank":{},"negotiation":{}}})",
                       json_string(node.actor.name), json_string(node.actor.op), node.actor.graph,
                       node.actor.rank, node.record == nullptr ? -1 : places[node.record]);
  });
  return fmt::format(
      R"({{"nodes":{},"order":[{}],"edges":{},"path":[{}],"negotiations":{}}})", nodes, fmt::join(order, ","),
      json_list(edges, [](const auto& edge) { return fmt::format("[{},{}]", edge.first, edge.second); }),
      fmt::join(path, ","), json_list(records, negotiation_json));
}

std::string layout_json(const ProfileTables::Table& table) {
  const std::string columns = json_list(table.columns, [](const ProfileTables::Column& column) {
    return fmt::format(R"({{"key":"{}","heading":"{}"}})", column.key, column.heading);
  });
  return fmt::format(R"({{"key":"{}","title":{},"rows":{},"columns":{}}})", table.key,
                     json_string(table.title), table.rows, columns);
}

}  // namespace

void write_profile_page(const std::filesystem::path& path, const Activity& activity, const Profile& profile,
                        std::string_view title) {
  const ProfileTables report(profile);
  const Tracks tracks(activity);
  const IdealSchedule steps(activity, IdealSchedule::Scope::each_step);
  const Slices slices(activity, tracks, steps);
  const auto track_json = [](const Tracks::Track& track) {
    return fmt::format(R"({{"rank":{},"name":{}}})", track.rank, json_string(track.name));
  };

  OutputFile file(path);
  const size_t mark = page.find(data_mark);
  file.write(page.substr(0, mark));
  file.write(fmt::format(
      R"({{"title":{},"profile":{},"summary":{},"tables":{},"tracks":{},"counters":{},"graph":{},"left_out":{},"slices":)",
      json_string(title), report.json(max_rows), layout_json(report.summary),
      json_list(report.tables, layout_json), json_list(tracks.tracks, track_json),
      json_list(counters_of(activity),
                [&](const Counter& counter) { return counter_json(counter, activity.begin); }),
      graph_json(activity, steps), slices.left_out));
  file.write(slices.json() + "}");
  file.write(page.substr(mark + data_mark.size()));
  file.publish();
}

}  // namespace actorflow
