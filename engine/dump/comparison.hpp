#pragma once

#include "engine/dump/diff.hpp"
#include "engine/dump/reader.hpp"

namespace actorflow {

/// Measures one tensor against its counterpart, by their elements or else by their statistics. It fills in
/// the numbers, and gives a reason only if the two disagree. `source` is where the tensor comes from, and
/// `drift` the largest error among the earlier tensors that agreed.
Difference compare(const Entry& a, const Entry& b, Source source, std::optional<double> tolerance,
                   double drift);

/// The relative L2 error that one node may add by rounding alone.
double node_tolerance(const Entry& a, const Entry& b);
/// The most that many nodes may gather so.
double most_gathered_error(const Entry& a, const Entry& b);

}  // namespace actorflow
