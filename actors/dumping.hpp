#pragma once

#include "actors/services.hpp"
#include "engine/dump/dump.hpp"
#include "messages/dumping.hpp"

namespace actorflow {

/// On whose behalf a message is sent.
struct Sender {
  uint32_t id = 0;
  Subject subject;
};

/// One model's dump and the actors that write it. They have threads of their own, since a disk may block,
/// and exist from the first thing to write until the last reference to this is gone.
class Dumping : public std::enable_shared_from_this<Dumping> {
 public:
  Dumping(Services& services, std::unique_ptr<Dump> dump, int graph_id);
  ~Dumping();

  Dump& dump() const { return *dump_; }

  /// A run's folder, or null if its iteration is not selected.
  std::shared_ptr<Folder> begin_run(const Sender& sender, const RunContext& run_context);
  /// Whether the budget has room. If not, the node gets `Proceed` once it has.
  bool has_room(const Sender& sender, const DumpedNode& node);
  void write(const Sender& sender, std::shared_ptr<Folder> folder, Captures captures);
  /// Finishes a folder once all that was sent before is written, and then tells the node, if there is one.
  void seal(const Sender& sender, std::shared_ptr<Folder> folder, const DumpedNode& node);
  /// Blocks until all that was sent before is written.
  void flush();

 private:
  const std::vector<DumpActor>& actors();
  std::function<void()> waker(const Sender& sender, const DumpedNode& node);
  template <class Message>
  void tell_all(const Sender& sender, std::function<void()> action);

  Services& services_;
  std::unique_ptr<Dump> dump_;
  int graph_id_;
  std::once_flag spawning_;
  std::atomic<bool> has_actors_ = false;
  std::vector<DumpActor> actors_;
  std::atomic<size_t> next_actor_ = 0;
};

/// The dump's side of one run of one graph. Where a call returns false, the node gets `Proceed` later and
/// then calls again.
class DumpedRun {
 public:
  DumpedRun(const Plan& plan, const DumpContext& context, const RunContext& run_context);

  bool watches(NodeId id) const { return observer_.watches(id); }
  std::optional<std::vector<ValueId>> values_to_copy(NodeId id) const { return observer_.values_to_copy(id); }
  /// Takes a node's tensors, if the budget has room.
  bool observe(const Sender& sender, const DumpedNode& node, NodeId id, const Executor& executor,
               bool has_failed);
  /// Returns whether the run may end.
  bool finish(const Sender& sender, const DumpedNode& node, bool has_failed);
  /// Fails if the run waited for its files, and one could not be written.
  void report() const;

  std::shared_ptr<const DumpContext> within(NodeId id, const std::string& subgraph, int64_t trip) const;

 private:
  std::shared_ptr<Dumping> dumping_;
  Observer observer_;
  bool is_subgraph_;
  bool has_waited_ = false;
};

}  // namespace actorflow
