#pragma once

#include <algorithm>
#include <unordered_map>

#include "engine/median.hpp"
#include "engine/trace/exchanges.hpp"

namespace actorflow {

/// A trace as a graph of dependencies, with its actors, nodes and steps numbered from 0. Each message depends
/// on two at most, which lie before it, so every analysis is a pass or two over an array.
struct Activity {
  static constexpr int32_t none = -1;
  /// The calling program's place among the actors.
  static constexpr int32_t program = 0;

  struct Link {
    /// The handler that sent it. For the program's messages, the last one that answered the program.
    MessageIndex cause = no_message;
    /// One that had to come first too: the actor's last, another rank's arrival, or a request that queued.
    MessageIndex joined = no_message;
    int32_t sender = none, receiver = none, step = none;
    /// For a node's, the place of its run among `works`.
    int32_t work = none;
    /// Whether its handler sent anything, and whether that was a node's results.
    bool sends = false, fires = false;
  };

  struct Actor {
    ActorRecord record;
    int32_t node = none, process = 0;
    /// Tells the lanes of all plans and ranks apart.
    int32_t lane = 0;
    std::vector<MessageIndex> handled;
  };

  /// A node of one rank, in all its lanes.
  struct Node {
    ActorRecord actor;
    /// Null where the trace does not describe it.
    const NodeRecord* record;

    std::string_view kernel() const {
      return record == nullptr ? "unknown" : std::string_view(record->kernel);
    }
  };

  /// One global step of one graph, on all ranks. What dump actors write after it is no part of its time.
  struct Step {
    int graph;
    uint64_t number;
    int64_t begin = INT64_MAX, end = INT64_MIN, queued = 0, messages = 0;

    int64_t length() const { return end - begin; }
  };

  /// The trace must outlive it.
  explicit Activity(const Trace& trace);

  MessageIndex size() const { return static_cast<MessageIndex>(links.size()); }
  const MessageRecord& message(MessageIndex index) const { return trace.messages[index]; }
  const ActorRecord& sender(MessageIndex index) const { return actors[links[index].sender].record; }
  const ActorRecord& receiver(MessageIndex index) const { return actors[links[index].receiver].record; }
  int64_t duration(MessageIndex index) const { return message(index).finished - message(index).started; }
  /// The node that handled it as a part of a run, or `none`.
  int32_t node_of(MessageIndex index) const {
    return links[index].step == none ? none : actors[links[index].receiver].node;
  }
  /// What the nodes do in its run, or null if the trace does not say.
  const WorkRecord* work_of(MessageIndex index) const {
    return links[index].work == none ? nullptr : works[links[index].work];
  }
  /// For a node's firing. The update only passes messages on, except in a step's last micro-batch.
  bool computes(MessageIndex index) const {
    const NodeRecord* record = nodes[node_of(index)].record;
    return record == nullptr || record->phase != "update" || links[index].work == none ||
           ends_step[links[index].work];
  }
  /// The time between the end of its cause and its sending, which is a transfer's or the program's.
  int64_t lag(MessageIndex index) const {
    const MessageIndex cause = links[index].cause;
    return cause == no_message ? 0 : std::max<int64_t>(0, message(index).sent - message(cause).finished);
  }

  const Trace& trace;
  std::vector<Link> links;
  std::vector<Actor> actors;
  std::vector<Node> nodes;
  std::vector<Step> steps;
  std::vector<TracedExchange> exchanges;
  /// By a lane's run: what its nodes do, and whether it is its rank's last of its step.
  std::vector<const WorkRecord*> works;
  std::vector<bool> ends_step;
  /// By the handler that they were in.
  std::unordered_map<MessageIndex, const LoopRecord*> loops;
  /// Each with its node.
  std::vector<std::pair<int32_t, const DeviceRecord*>> device_times;
  int32_t lane_count = 0;
  int64_t begin = 0, end = 0;
};

/// The part of a trace that belongs to one global step. Fails with the steps that there are.
Trace only_step(Trace trace, uint64_t step);

inline double milliseconds(auto nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

}  // namespace actorflow
