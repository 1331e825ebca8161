#pragma once

#include <list>
#include <mutex>

#include "engine/cuda/streams.hpp"
#include "engine/run/binding.hpp"
#include "engine/trace/records.hpp"

namespace actorflow {

class Frame;

/// A frame's part on the GPU. Nodes enqueue their work and go on. Only those that hand a tensor to the host
/// hold back their messages, until the device has caught up.
///
/// The second run of a binding records the launches, if they are the same every time and need nothing from
/// the host. From then on the input node replays them, and the other nodes only pass their messages on.
class DeviceRun {
 public:
  DeviceRun(const Plan& plan, Frame& frame);
  ~DeviceRun();

  /// For the next run. One that is dumped or timed is not replayed.
  void set_observed(bool is_dumped, bool is_timed);
  std::byte* arena(int64_t bytes);

  /// Copies in those inputs that the plan takes on the device, wherever the caller has them.
  void begin(const std::shared_ptr<const Binding>& binding, std::span<const Tensor> inputs, const Rank* rank);
  void fire(NodeId id);
  /// Stores a converted copy of a parameter, after the launches so far.
  void commit(NodeId id, const Tensor& parameter, const Tensor& written);

  /// Whether a node that has fired must wait for the device. If so, its waker is called from another thread,
  /// and the node then asks again, which throws the device's error if it has one. A node that is being dumped
  /// gives the tensors whose elements the dump will read. For as long as the thread `is_idle`, it watches the
  /// device itself.
  bool defers(NodeId id, const std::optional<std::vector<ValueId>>& dumped,
              const std::function<std::function<void()>()>& make_waker, const std::function<bool()>& is_idle);
  /// The copy that was made for that, or null.
  const Tensor* mirror(NodeId id, ValueId value) const;

  /// Replaces the outputs with the caller's own: on the device if any input was, and else on the host.
  void hand_over(std::vector<Tensor>& outputs);
  /// Of a timed run that the device has finished.
  std::vector<DeviceRecord> times(uint64_t run, uint32_t plan) const;
  void end();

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

  void open_streams(const Rank* rank);
  void recall(const std::shared_ptr<const Binding>& binding);
  bool is_recordable() const;
  void record();
  void enqueue(NodeId id);
  void launch(NodeId id, DeviceQueue& queue);
  void upload(DeviceQueue& queue, const Tensor& to, const Tensor& from);
  void copy_outputs(DeviceQueue& queue);
  void complete(NodeId id);

  const Plan& plan_;
  Frame& frame_;
  std::vector<bool> is_on_gpu_;
  std::shared_ptr<std::byte> arena_, fault_;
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
  bool is_dumped_ = false, is_timed_ = false;
  bool has_begun_ = false, is_replaying_ = false, has_stalled_ = false, gives_device_outputs_ = false;
  int64_t start_time_ = 0;
  std::vector<Wait> waits_;
  std::vector<NodeId> timed_nodes_;
  std::vector<Tensor> outputs_;
  /// Memory that the device may still be using.
  std::vector<std::shared_ptr<const void>> held_;
};

}  // namespace actorflow
