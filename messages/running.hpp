// How a run goes through a graph.
//
//   caller      --Submit-->   supervisor   which gives it a step and a lane
//   supervisor  --Start-->    input node   of that lane
//   node        --Data-->     node         once per edge; a node fires when it has them all
//   output node --Finished--> supervisor   which tells the caller
//
// In training, a run pauses between its two passes:
//
//   turn node   --Paused-->   supervisor   which keeps the pipeline's schedule
//   supervisor  --Resume-->   turn node
//
// A node's actor that exits as it fires is replaced, and fails its run:
//
//   node        --Down-->     supervisor
//   supervisor  --Takeover--> new node     which fires in its place
//
// A node with subgraphs is the caller of their supervisors, and is told by Resume. A run that fails still
// sends every Data message, with nothing computed, so its lane is clean for the next.
#pragma once

#include <functional>

#include "engine/graph/node.hpp"
#include "engine/ops/call.hpp"
#include "engine/run/request.hpp"
#include "messages/envelope.hpp"

namespace actorflow {

struct DumpContext;

struct Start {
  static constexpr auto kind = MessageKind::start;
};

struct Data {
  static constexpr auto kind = MessageKind::data;
  /// The receiver's input, or `absent` on a control edge.
  int32_t port;
  const Tensor* tensor;
};

struct Resume {
  static constexpr auto kind = MessageKind::resume;
  Outcome outcome;
};

struct Takeover {
  static constexpr auto kind = MessageKind::resume;
};

using RunningNode = Accepts<Data, Start, Resume, Takeover>;

struct Submit {
  static constexpr auto kind = MessageKind::submit;
  std::vector<Tensor> inputs;
  RunOptions options;
  /// For a program's run. It is called by the supervisor, so it must not block.
  std::function<void(Outcome)> done;

  /// For a subgraph's run, which is a part of its node's.
  struct Parent {
    Accepts<Resume> node;
    RunContext run_context;
    uint64_t run;
    int64_t due;
    /// Null unless the run is being dumped.
    std::shared_ptr<const DumpContext> dump;
  };
  std::optional<Parent> parent;
  /// For a micro-batch of a training step.
  std::optional<RunContext> run_context;
};

struct Finished {
  static constexpr auto kind = MessageKind::finished;
  int lane;
  Outcome outcome;
};

struct Paused {
  static constexpr auto kind = MessageKind::finished;
  int lane;
  Accepts<Resume> node;
};

struct Down {
  static constexpr auto kind = MessageKind::failed;
  int lane;
  NodeId node;
};

using RunHost = Accepts<Submit, Finished, Paused, Down>;

}  // namespace actorflow
