#pragma once

#include "engine/graph/graph.hpp"
#include "engine/kernels/candidate.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

/// Each node's candidates, and the index of the one that it takes, by node id.
using CandidateTable = std::vector<std::shared_ptr<const Candidates>>;
using Choices = std::vector<int32_t>;

/// The plan that an engine gets by choosing node by node: each takes what is cheapest given its producers'
/// choices, and a graph kernel takes the layout that its inputs vote for.
Choices greedy_choices(const Graph& graph, const CandidateTable& candidates, Target target);

/// The cost of the chosen kernels and of the conversions between them, each distinct one counted once.
Cost plan_cost(const Graph& graph, const CandidateTable& candidates, const Choices& choices);

}  // namespace actorflow
