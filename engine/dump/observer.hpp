#pragma once

#include "engine/dump/folder.hpp"
#include "engine/dump/watch.hpp"
#include "engine/run/executor.hpp"

namespace actorflow {

/// Takes the watched tensors out of one run of one graph, before their memory is reused. Nodes that the
/// graph does not order may use it at once.
class Observer {
 public:
  Observer(const Watch& watch, const DumpOptions& options, std::shared_ptr<Folder> folder, Scope scope = {},
           const RunContext& run_context = {});

  const std::shared_ptr<Folder>& folder() const { return folder_; }
  bool watches(NodeId id) const { return !watch_.targets[id].probes.empty(); }
  /// For a watched node, the computed tensors whose elements the host will read.
  std::optional<std::vector<ValueId>> values_to_copy(NodeId id) const;
  /// The scope of one of a node's subgraphs.
  Scope scope_within(NodeId id, const std::string& subgraph, int64_t trip) const;

  /// After a node has fired or failed. Returns what a dump actor has to write now.
  Captures observe(NodeId id, const Executor& executor, bool has_failed);
  /// The same for a constant, which needs no run.
  Capture observe_constant(const Probe& probe) const;

 private:
  class Firing;

  Record record_of(const Probe& probe, const Tensor& tensor) const;
  Capture capture(const Probe& probe, const Tensor& tensor);
  Statistics summarise(const Probe& probe, const Tensor& tensor);
  Captures capture_all(const std::vector<Probe>& probes, Firing& firing);
  Captures capture_overflow(NodeId id, Firing& firing);

  const Watch& watch_;
  const DumpOptions& options_;
  std::shared_ptr<Folder> folder_;
  Scope scope_;
  RunContext run_context_;
  /// By value. Its producer sets each, and its consumers share it.
  std::vector<std::optional<Statistics>> summaries_;
};

}  // namespace actorflow
