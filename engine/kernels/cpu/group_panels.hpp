#pragma once

#include "engine/kernels/matmul_node.hpp"
#include "engine/kernels/vector/arithmetic.hpp"

namespace actorflow {

/// Which channels each panel of a convolution's filters reads.
///
/// Where a group's filters are not whole vectors, a panel spans several groups. It then reads the channels of
/// them all, and each filter has zeros for the others'. That is only for integers: in floats, a NaN would
/// spread.
struct GroupPanels {
  GroupPanels(const ImageConvolution& conv, Arithmetic arithmetic);

  /// For panels that span groups: the weights of a site, with those zeros put in.
  Tensor spread(const Site& site) const;

  bool spans_groups = false;
  int64_t width, channels;
  /// By panel. Empty where there is one group.
  Integers first_channels;
};

}  // namespace actorflow
