#pragma once

#include "engine/kernels/vector/fetches.hpp"
#include "engine/kernels/vector/panels.hpp"

// Arithmetic on listed pairs of pixels, of two channels-last tensors. One tap of a convolution is such a
// list, whatever its strides and pads.
namespace actorflow {

/// Where a pixel starts in each of the two tensors, in floats.
struct Link {
  int64_t source, target;
};
using Links = std::span<const Link>;

/// Adds `depth` channels of each source, times a panel, to `columns` channels of its target.
struct LinkMatmul {
  Links links;
  const float* source;
  int64_t depth;
  /// As `pack_panel` leaves it.
  const float* panel;
  int64_t width, columns;
  float* target;
  /// Or else it overwrites them. Each sum runs from zero, in the order of its depth.
  bool adds;
};
/// `upcoming` gets a turn for each channel of each pass.
void multiply_links(const LinkMatmul& matmul, Fetches::Cursor& upcoming);

/// Sums, over the links in order, `rows` channels of the source times `columns` channels of the target. The
/// columns are at most a panel.
struct LinkCorrelation {
  Links links;
  const float* source;
  int64_t rows;
  const float* target;
  int64_t columns;
  Tile sums;
  /// To what `sums` holds.
  bool adds;
};
/// `upcoming` gets a turn for each link of each pass.
void correlate_links(const LinkCorrelation& correlation, Fetches::Cursor& upcoming);

inline constexpr int64_t links_per_tick = 4;

/// The same two, where each channel meets only itself. Both add to what is there, and give `upcoming` a turn
/// for each vector of `links_per_tick` links.
void multiply_channels(Links links, const float* source, const float* weights, float* target,
                       int64_t channels, Fetches::Cursor& upcoming);
void correlate_channels(Links links, const float* source, const float* target, float* sums, int64_t channels,
                        Fetches::Cursor& upcoming);

}  // namespace actorflow
