#pragma once

#include <functional>

#include "engine/graph/graph.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

struct Pass {
  std::string_view name;
  /// Returns whether it changed the graph.
  std::function<bool(Graph&, const PlanOptions&)> run;
  /// Whether a model is still right without it, so that the user may switch it off.
  bool is_optional = true;
};

/// Passes that the supervisor runs as one step.
struct PassStage {
  std::string_view name;
  std::vector<Pass> passes;
  /// The passes run again while they change something, at most this often.
  int rounds = 1;
};

/// The stages between import and negotiation, in order.
const std::vector<PassStage>& pass_stages();

/// Runs a stage's passes, and the verifier after each that changed something. A fault that it finds names the
/// pass.
void run_stage(const PassStage& stage, Graph& graph, const PlanOptions& options);

/// Fails on a name in `disabled_passes` or `print_after` that is in neither `passes` nor `stages`.
void check_pass_names(const PlanOptions& options, std::span<const PassStage> passes,
                      std::span<const std::string_view> stages);

/// Prints the graph to standard error if the options ask for it after `name`.
void print_if_asked(std::string_view name, const Graph& graph, const PlanOptions& options);

}  // namespace actorflow
