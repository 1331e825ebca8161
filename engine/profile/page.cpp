// Puts a profile into the page of engine/profile/page/: its tables as JSON, and its slices as packed columns.
#include <openssl/evp.h>

#include <set>

#include "engine/check.hpp"
#include "engine/files/output.hpp"
#include "engine/page/page.hpp"
#include "engine/profile/analysis.hpp"
#include "engine/profile/exports.hpp"
#include "engine/profile/report_json.hpp"
#include "engine/profile/tracks.hpp"

namespace actorflow {
namespace {

constexpr std::string_view page =
#include "embedded/profile_page.inc"
    ;

// A browser holds these with ease. Beyond them, the shortest slices and rows are left out.
constexpr size_t max_handlers = 2'000'000, max_rows = 50'000, max_points = 20'000;

template <class Range, class Format>
ReportJson json_list(const Range& range, const Format& format) {
  ReportJson json = ReportJson::array();
  for (const auto& element : range) json.push_back(format(element));
  return json;
}

template <class T>
std::string packed(const std::vector<T>& column) {
  const size_t size = column.size() * sizeof(T);
  std::string text((size + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(column.data()), static_cast<int>(size));
  return text;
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
    const auto duration = [&](size_t place) { return activity.duration(static_cast<MessageIndex>(place)); };
    for (size_t place : longest(activity.size(), max_handlers, duration)) {
      const auto index = static_cast<MessageIndex>(place);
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

  ReportJson json() const {
    const auto style_json = [](const Style& style) -> ReportJson {
      const auto& [node, category, name] = style;
      return {{"name", name}, {"category", category}, {"node", node}};
    };
    return {{"styles", json_list(styles_, style_json)},
            {"start", packed(starts_)},
            {"duration", packed(durations_)},
            {"wait", packed(waits_)},
            {"track", packed(tracks_)},
            {"style", packed(style_places_)},
            {"cause", packed(causes_)},
            {"critical", packed(criticals_)}};
  }

  int64_t left_out = 0;

 private:
  using Style = std::tuple<int32_t, std::string_view, std::string_view>;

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

ReportJson counter_json(const Counter& counter, int64_t begin) {
  std::vector<double> times, values;
  for (const auto& [time, value] : thinned(counter.points, max_points)) {
    times.push_back(static_cast<double>(time - begin));
    values.push_back(static_cast<double>(value));
  }
  return {{"rank", counter.rank}, {"name", counter.name}, {"time", packed(times)}, {"value", packed(values)}};
}

ReportJson negotiation_json(const NodeRecord* record) {
  const auto offer_json = [](const OfferRecord& offer) -> ReportJson {
    return {{"kernel", offer.kernel}, {"provider", offer.provider},   {"forms", offer.forms},
            {"cost", offer.cost},     {"is_chosen", offer.is_chosen}, {"rejection", offer.rejection}};
  };
  return {{"offers", json_list(record->offers, offer_json)}, {"story", record->explanation}};
}

// The nodes in the order in which they first passed on their results, and the edges between them.
ReportJson graph_json(const Activity& activity, const IdealSchedule& steps) {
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
  ReportJson nodes = json_list(activity.nodes, [&](const Activity::Node& node) -> ReportJson {
    if (node.record != nullptr && places.emplace(node.record, records.size()).second)
      records.push_back(node.record);
    return {{"name", node.actor.name},
            {"op", node.actor.op},
            {"module", node.record == nullptr ? "" : node.record->module},
            {"phase", node.record == nullptr ? "" : node.record->phase},
            {"graph", node.actor.graph},
            {"rank", node.actor.rank},
            {"negotiation", node.record == nullptr ? -1 : places[node.record]}};
  });
  return {{"nodes", std::move(nodes)},
          {"order", order},
          {"edges", edges},
          {"path", path},
          {"negotiations", json_list(records, negotiation_json)}};
}

ReportJson layout_json(const ProfileTables::Table& table) {
  const auto column_json = [](const ProfileTables::Column& column) -> ReportJson {
    return {{"key", column.key}, {"heading", column.heading}};
  };
  return {{"key", table.key},
          {"title", table.title},
          {"rows", table.rows},
          {"columns", json_list(table.columns, column_json)}};
}

}  // namespace

void write_profile_page(const std::filesystem::path& path, const Activity& activity, const Profile& profile,
                        std::string_view title) {
  const ProfileTables report(profile);
  const Tracks tracks(activity);
  const IdealSchedule steps(activity, IdealSchedule::Scope::each_step);
  const Slices slices(activity, tracks, steps);
  const auto track_json = [](const Tracks::Track& track) -> ReportJson {
    return {{"rank", track.rank}, {"name", track.name}};
  };
  const auto points_json = [&](const Counter& counter) { return counter_json(counter, activity.begin); };
  std::string data = json_text(
      {{"title", title},
       {"profile", report_json(report, max_rows)},
       {"summary", layout_json(report.summary)},
       {"tables", json_list(report.tables, layout_json)},
       {"tracks", json_list(tracks.tracks, track_json)},
       {"counters", json_list(counters_of(activity), points_json)},
       {"live_tensors",
        points_json(
            {0, "", live_bytes(activity, find_lifetimes(activity))[static_cast<int>(profile.peak_rank)]})},
       {"graph", graph_json(activity, steps)},
       {"left_out", slices.left_out},
       {"slices", slices.json()}});
  write_whole_file(path, filled_page(page, std::move(data)));
}

}  // namespace actorflow
