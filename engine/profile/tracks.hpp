// A trace laid out for drawing, which the Chrome export and the page share.
#pragma once

#include "engine/profile/activity.hpp"
#include "engine/profile/memory.hpp"

#include <numeric>

namespace actorflow {

/// Rows of slices. No two slices of a row overlap.
struct Tracks {
  struct Track {
    int rank;
    std::string name;
  };
  /// One that is no handler: a span of the program, an exchange in flight or a device's work.
  struct Slice {
    int32_t track;
    int64_t started, finished;
    std::string_view name, category;
    /// The node that it belongs to, if any.
    int32_t node;
  };

  explicit Tracks(const Activity& activity);

  std::vector<Track> tracks;
  /// By message, the track of its handler.
  std::vector<int32_t> of_handler;
  /// Those of a track are in order.
  std::vector<Slice> others;
};

/// What to call a handler's slice, and its sort: `node`, `planning`, `supervisor`, `dump` or `collective`.
std::string_view slice_name(const Activity& activity, MessageIndex index);
std::string_view slice_category(const Activity& activity, MessageIndex index);

struct Counter {
  int rank;
  std::string name;
  Points points;
};

/// The recorded counters, and each rank's mailbox depth and dump backlog, which follow from the messages.
std::vector<Counter> counters_of(const Activity& activity);

/// Cuts the points into so many stretches, and keeps the peak and the last of each.
Points thinned(const Points& points, size_t stretches);

/// Of the places below `count`, the `most` that are longest, in order.
std::vector<size_t> longest(size_t count, size_t most, const auto& length_of) {
  std::vector<size_t> places(count);
  std::iota(places.begin(), places.end(), 0);
  if (count <= most) return places;
  std::ranges::nth_element(places, places.begin() + static_cast<ptrdiff_t>(most), std::greater(), length_of);
  places.resize(most);
  std::ranges::sort(places);
  return places;
}

}  // namespace actorflow
