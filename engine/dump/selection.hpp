#pragma once

#include <map>

#include "engine/graph/graph.hpp"
#include "engine/options/dump_options.hpp"

namespace actorflow {

/// The nodes inside a fused one, in order.
std::vector<NodeId> members_of(const Node& node);

/// Fails unless each `name-regex(X)` among the entries is a regular expression.
void check_kernel_patterns(const Texts& kernels);

/// Which nodes a dump takes, and what it calls them. It looks inside fused nodes and subgraphs, and warns
/// of the entries that match nothing.
class Selection {
 public:
  /// If the graph is a part of a `whole`, an entry may name a node that only another part has.
  Selection(const Graph& graph, const DumpOptions& options, const Graph* whole = nullptr);

  bool takes_all() const { return takes_all_; }
  bool takes_name(const std::string& name) const { return takes_all_ || names_.contains(name); }
  bool knows(const std::string& name) const { return labels_.contains(name); }
  bool takes_op(const std::string& op) const;

  /// The name as it is spelt in file names. No two names get the same.
  const std::string& label(const std::string& name);

 private:
  void collect(const Graph& graph);
  void take_kernel(const std::string& entry, const Warn& warn);
  bool take_modules(const std::string& pattern);
  std::string near_names(const std::string& entry) const;

  bool takes_all_;
  Texts known_names_;
  std::set<std::string> known_ops_, names_, op_parts_, labels_taken_;
  std::map<std::string, std::string> labels_;
  // By node.
  std::map<std::string, std::string> modules_;
};

}  // namespace actorflow
