// How tensors get from a run to the disk.
//
//   program     --SetDump-->  supervisor       which hands each selected run a folder
//   node        --Write-->    one dump actor   copies of its tensors, before it passes on
//   output node --Seal-->     each dump actor  the last to get there writes the folder's tables
//   program     --Flush-->    each dump actor  and waits until all have got there
//   dump actor  --Proceed-->  node             which waited for room in the budget, or for its run's files
//
// A mailbox keeps its order, so a dump actor that gets Seal or Flush has written all that came before.
#pragma once

#include <functional>

#include "engine/dump/folder.hpp"
#include "messages/envelope.hpp"

namespace actorflow {

class Dumping;

struct SetDump {
  static constexpr auto kind = MessageKind::dump;
  /// Null switches dumping off.
  std::shared_ptr<Dumping> dumping;
  /// Gets the step of the next run. It is called by the supervisor, so it must not block.
  std::function<void(uint64_t)> done;
};

/// Where a run's tensors go. A subgraph's run inherits it.
struct DumpContext {
  std::shared_ptr<Dumping> dumping;
  std::shared_ptr<Folder> folder;
  Scope scope;
};

struct Write {
  static constexpr auto kind = MessageKind::dump;
  std::shared_ptr<Dumping> dumping;
  std::shared_ptr<Folder> folder;
  Captures captures;
  /// What was taken from the budget.
  int64_t bytes;
};

/// Something that is done by the last dump actor to reach it.
struct Barrier {
  std::atomic<size_t> actors_left;
  std::function<void()> action;
};

struct Seal {
  static constexpr auto kind = MessageKind::dump;
  std::shared_ptr<Barrier> barrier;
};

struct Flush {
  static constexpr auto kind = MessageKind::flush;
  std::shared_ptr<Barrier> barrier;
};

struct Proceed {
  static constexpr auto kind = MessageKind::resume;
};

using DumpActor = Accepts<Write, Seal, Flush, Close>;
using DumpedNode = Accepts<Proceed>;
using DumpHost = Accepts<SetDump>;

}  // namespace actorflow
