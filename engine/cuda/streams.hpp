#pragma once

#include <array>

#include "engine/graph/graph.hpp"
#include "engine/tensor/gpu.hpp"

namespace actorflow {

/// Puts a lane's launches on a few queues, so that the device keeps the graph's order and may overlap what
/// the graph does not order. For one thread at a time.
class Streams {
 public:
  static constexpr size_t max_queues = 3;

  Streams(const Graph& graph, std::vector<std::shared_ptr<DeviceQueue>> queues);

  DeviceQueue& first() const { return *queues_[0]; }

  /// Forgets the last run.
  void reset();
  /// The same, and all that comes next follows what is on the first queue.
  void begin();
  /// Calls `launch` with a queue that follows the launches of all the node's ancestors, which have fired.
  /// Returns the event that ends the node's work.
  const DeviceEvent& enqueue(NodeId id, const std::function<void(DeviceQueue&)>& launch);
  /// Has the first queue follow the others.
  void join();
  /// Joins, and calls `launch` with the first queue. Returns the event that ends all the work.
  const DeviceEvent& finish(const std::function<void(DeviceQueue&)>& launch);

 private:
  /// For each queue, the last launch there that something follows. Launches are numbered from 1.
  using Clock = std::array<int32_t, max_queues>;

  const Clock& clock_of(NodeId id);
  size_t choose(const Clock& needed, bool may_fork) const;
  void catch_up(size_t queue, const Clock& needed);
  const DeviceEvent& mark(size_t queue);

  std::vector<std::shared_ptr<DeviceQueue>> queues_;
  std::vector<std::vector<NodeId>> predecessors_;
  /// A graph with branches is slower to launch, which only a matmul or a convolution makes up for.
  std::vector<bool> may_fork_;
  std::vector<std::optional<Clock>> node_clocks_;
  std::array<Clock, max_queues> queue_clocks_{};
  int32_t launches_ = 0;
  /// By launch.
  std::vector<std::unique_ptr<DeviceEvent>> events_;
};

}  // namespace actorflow
