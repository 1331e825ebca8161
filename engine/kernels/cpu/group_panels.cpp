#include "engine/kernels/cpu/group_panels.hpp"

#include <algorithm>

#include "engine/kernels/vector/panels.hpp"
#include "engine/ops/quantized_matmul.hpp"

namespace actorflow {

GroupPanels::GroupPanels(const ImageConvolution& conv, Arithmetic arithmetic)
    : width(panel_width(conv.filters)) {
  const int64_t word = word_depth(arithmetic), padded = round_up(conv.channels, word);
  const int64_t group_filters = conv.filters / conv.groups, group_channels = conv.channels / conv.groups;
  channels = padded;
  if (conv.groups == 1) return;
  spans_groups = group_filters % vector_lanes() != 0 || group_channels % word != 0;
  for (width = max_panel_width(); width > vector_lanes() && group_filters % width != 0;)
    width -= vector_lanes();

  channels = 0;
  for (int64_t filter = 0; filter < conv.filters; filter += width) {
    const int64_t first = filter / group_filters * group_channels / word * word;
    const int64_t end = divide_up(std::min(filter + width, conv.filters), group_filters) * group_channels;
    first_channels.push_back(first);
    channels = std::max(channels, round_up(end - first, word));
  }
  for (int64_t& first : first_channels) first = std::min(first, padded - channels);
}

Tensor GroupPanels::spread(const Site& site) const {
  const Tensor& given = site.value(1);
  const auto zero_points = matmul_ports::weight_zero_points.find(site);
  const auto [filters, group_channels, taps] = split_at(given.shape(), 1);
  const int64_t group_filters = filters / site.attributes().integer("group");
  Shape shape = given.shape();
  shape[1] = channels;
  Tensor result(DType::int8, shape);
  for (int64_t filter = 0; filter < filters; ++filter) {
    int8_t* row = result.data<int8_t>() + filter * channels * taps;
    std::fill_n(row, channels * taps,
                zero_points ? site.value(*zero_points).data<int8_t>()[filter] : int8_t{0});
    const int64_t skipped = filter / group_filters * group_channels - first_channels[filter / width];
    std::copy_n(given.data<int8_t>() + filter * group_channels * taps, group_channels * taps,
                row + skipped * taps);
  }
  return result;
}

}  // namespace actorflow
