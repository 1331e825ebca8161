#pragma once

#include <list>
#include <mutex>

#include "engine/cuda/streams.hpp"
#include "engine/run/executor.hpp"

namespace actorflow {

/// The GPU's executor. Nodes enqueue their work and go on. Only those that hand a tensor to the host hold
/// back their messages, until the device has caught up.
///
/// The second run of a binding records the launches, if they are the same every time and need nothing from
/// the host. From then on the input node replays them, and the other nodes only pass their messages on. A run
/// that is dumped or timed is not replayed.
class GpuExecutor final : public Executor {
 public:
  explicit GpuExecutor(const Plan& plan);
  ~GpuExecutor() override;

  /// Copies in those inputs that the plan takes on the device, wherever the caller has them.
  void begin(Observers observers) override;
  void fire(NodeId id) override;
  bool defers(NodeId id, Waiter& waiter) override;
  const Tensor& readable(NodeId id, ValueId value) const override;
  std::vector<DeviceSpan> spans() const override;
  void end() override;

 private:
  struct History {
    std::shared_ptr<const Binding> binding;
    /// Whether its last run showed that it can be recorded.
    bool is_steady = false;
    bool was_tried = false;
    std::unique_ptr<Recording> recording;
  };

  struct Wait {
    enum State : uint8_t { none, pending, over } state = none;
    std::exception_ptr error;
    /// In pinned memory: a ToHost node's result, and copies for a dump.
    Tensor download;
    std::map<ValueId, Tensor> mirrors;
  };

  struct Timer {
    std::unique_ptr<DeviceEvent> start, finish;
  };

  void store(NodeId id, const Tensor& parameter, const Tensor& written) override;
  /// To the device if any input was there, and else to the host.
  void hand_over(std::vector<Tensor>& outputs) override;

  void open_streams(const Rank* rank);
  void recall(const std::shared_ptr<const Binding>& binding);
  bool is_recordable() const;
  void record();
  void enqueue(NodeId id);
  void launch(NodeId id, DeviceQueue& queue);
  void upload(DeviceQueue& queue, const Tensor& to, const Tensor& from);
  void copy_outputs(DeviceQueue& queue);
  void complete(NodeId id);

  std::vector<bool> is_on_gpu_;
  std::shared_ptr<std::byte> fault_;
  /// The size of the arena whose addresses the recordings hold.
  int64_t arena_bytes_ = -1;
  /// Guards the queues, and all that follows.
  std::shared_ptr<std::mutex> mutex_;
  std::optional<Streams> streams_;
  /// The run in flight is the first.
  std::list<History> histories_;
  std::vector<Timer> timers_;
  /// Held while a node is being woken, since the lane may close as soon as it is.
  std::mutex waking_;

  // The run in flight.
  bool is_timed_ = false;
  bool has_begun_ = false, is_replaying_ = false, has_stalled_ = false, gives_device_outputs_ = false;
  int64_t start_time_ = 0;
  std::vector<Wait> waits_;
  std::vector<NodeId> timed_nodes_;
  std::vector<Tensor> outputs_;
  /// Memory that the device may still be using.
  std::vector<std::shared_ptr<const void>> held_;
};

}  // namespace actorflow
