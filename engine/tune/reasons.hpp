// Tells what each node chose, and why.
#pragma once

#include "engine/tune/estimates.hpp"
#include "engine/tune/report.hpp"
#include "engine/tune/search.hpp"

namespace actorflow {

std::vector<TuningReport::Entry> report_entries(const Graph& graph, const Tunables& tunables,
                                                const Estimates& estimates, const Mix& mix);

/// For `explain`, by the names of the same nodes.
std::map<std::string, std::string> reasons_for(const Graph& graph, const Tunables& tunables,
                                               const Estimates& estimates, const Proposal& proposal,
                                               double tolerance);

}  // namespace actorflow
