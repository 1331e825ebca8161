#pragma once

#include "engine/graph/facts.hpp"
#include "engine/options/plan_options.hpp"

// How a graph kernel's inputs get their layouts when it chooses alone. Negotiation is offered the outcome for
// every layout that could win.
namespace actorflow {

/// One input of a graph kernel. A weight has no layout of its own, and so no vote.
struct Voter {
  const Facts* facts;
  std::optional<Layout> layout;
};

struct Vote {
  Layout winner;
  /// If false, only the weights take the winner at once. Another input takes it if one of its users inside
  /// selects a layout other than its own.
  bool binds_all;
};

/// The layout with most votes wins. The default wins a tie, and other ties go by the layouts' fixed order.
/// With no votes it is the one that the target prefers. A weight of rank below 2 turns FRACTAL_NZ into the
/// default.
Vote hold_vote(const std::vector<Voter>& voters, Target target);

/// The layout that each input takes under a winner: that one where its shape allows, and else the default.
/// FRACTAL_NZ needs each of the last two sizes to be 1 or a multiple of 16.
std::vector<Layout> input_layouts(const std::vector<Voter>& voters, const Layout& winner);

}  // namespace actorflow
