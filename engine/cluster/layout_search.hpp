#pragma once

#include <functional>

#include "engine/cluster/prediction.hpp"
#include "engine/graph/graph.hpp"
#include "engine/options/model_options.hpp"

namespace actorflow {

struct LayoutSearch {
  /// Its ranks are those of every layout. Whatever else it changes from the default stays as it says.
  ParallelLayout given;
  int64_t batch = 0;
  Precision precision = Precision::keep;
  /// The least that all the ranks of one copy of the model hold between them, which spares planning layouts
  /// that cannot fit.
  double least_bytes = 0;
  /// Plans the stages of one layout. One for which it throws is passed over.
  std::function<std::vector<Graph>(const ParallelLayout&)> sketch;
};

/// The fastest layouts that fit the devices' memory, best first, each with its best micro-batch among the
/// powers of two and a rank's whole share. Tensor parts stay inside a host. Fails if none fits.
std::vector<Prediction> search_layouts(const LayoutSearch& search, const Cluster& cluster, size_t count);

}  // namespace actorflow
