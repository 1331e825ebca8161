#pragma once

#include "engine/graph/graph.hpp"
#include "engine/ops/site.hpp"

namespace actorflow::recurrent {

/// An RNN, a GRU or an LSTM in plain operators, with a Scan for each direction. Its gradient follows from
/// that. The graph has an input for each of the node's that is present.
Graph formula(const Site& site);

}  // namespace actorflow::recurrent
