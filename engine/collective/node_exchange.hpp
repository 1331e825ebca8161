#pragma once

#include "engine/collective/exchange.hpp"
#include "engine/ops/call.hpp"

namespace actorflow {

/// Where a collective node of one rank meets the others'.
CollectiveGroup group_of(const Node& node, const Rank& rank);

/// Gives an exchange the tensors of a collective node that has fired.
void fill_exchange(Exchange& exchange, const Call& call);

}  // namespace actorflow
