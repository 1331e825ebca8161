#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/dim.hpp"
#include "engine/kernels/cost.hpp"
#include "engine/tensor/layout.hpp"

namespace actorflow {

struct Plan;

/// A plan as plain records.
struct Explanation {
  struct Entry {
    std::string name, op, provider, kernel;
    /// The forms of the ports that are not left out.
    std::vector<Form> inputs, outputs;
    Cost cost = 0;
    /// For a fused node, the names of the nodes inside it.
    std::vector<std::string> members;
    bool is_conversion = false;
    /// For the same ports, if the plan is a tensor-parallel rank's.
    std::vector<std::string> input_shardings, output_shardings;
    /// The path of the exporter's module that it came from, if that is known.
    std::string module;
    /// For the same ports. Absent where not even the rank is known.
    std::vector<std::optional<Dims>> input_shapes, output_shapes;
  };

  /// In the order of execution.
  std::vector<Entry> nodes;
  /// The Cast and TransData nodes that negotiation added, and the collectives between shardings.
  int64_t conversions = 0;
  /// Estimated nanoseconds on one core.
  Cost cost = 0, greedy_cost = 0;
  bool optimal = false;
  int64_t largest_table = 0;
  /// What the file calls the open sizes, by their symbols.
  std::map<uint64_t, std::string> size_names;

  std::string table() const;
  std::string json() const;
};

Explanation explain_plan(const Plan& plan);

/// What one node offered, what its neighbours answered, and why each other candidate lost. The name may be
/// that of a member of a fused node, or a module pattern, which gives each of that module's nodes.
std::string explain_node(const Plan& plan, const std::string& name);

/// The plan in Graphviz's language, coloured by layout, with the conversions marked.
std::string plan_picture(const Plan& plan);

}  // namespace actorflow
