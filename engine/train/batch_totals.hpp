// Makes a loss the same however its batch is split over ranks and micro-batches.
//
// A total is a sum over the samples, so the parts of a batch each hold a summand of it. It may be added and
// scaled freely. Any other use needs the whole batch's value, for which a BatchTotal node stands.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Rewrites a graph whose outputs are a loss's sum and count, so that over the parts of a batch these add up
/// to the whole batch's. Each BatchTotal that it adds follows from the data alone. Where no such graph
/// exists, it leaves the nodes as they are and notes why, for `why_unsplittable`.
///
/// With `pins_sums`, totals stay in float32 under a lower precision.
void make_loss_additive(Graph& graph, bool pins_sums);

/// Empty where the batch may be split.
std::string why_unsplittable(const Graph& graph);

/// For an evaluation, which sees each batch once: the graph with outputs that follow from BatchTotal nodes,
/// none of which needs another. Nothing where no such graph exists.
std::optional<Graph> with_outputs_from_totals(Graph graph, bool pins_sums);

/// A graph's BatchTotal nodes, in order.
std::vector<NodeId> batch_total_nodes(const Graph& graph);

/// In front of a BatchTotal node's name, this names the input that takes its place in a rank's graph.
inline constexpr std::string_view batch_total_prefix = "actorflow/total/";
void take_totals_as_inputs(Graph& graph);

}  // namespace actorflow
