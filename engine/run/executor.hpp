#pragma once

#include "engine/run/frame.hpp"

namespace actorflow {

/// When a device computed a node, on the host's clock.
struct DeviceSpan {
  NodeId node;
  int64_t started, finished;
};

/// Carries out the nodes of a lane's runs on one kind of device. The node actors know the device only through
/// this. As it stands it is the CPU's: a node is computed by the time that `fire` returns, so none ever
/// waits.
class Executor {
 public:
  /// Who watches a run, which may keep a device from taking short cuts.
  struct Observers {
    bool is_dumped = false, is_timed = false;
  };

  /// The actor of a node that may have to wait for the device.
  class Waiter {
   public:
    virtual ~Waiter() = default;
    /// If the node is being dumped: the tensors whose elements the dump will read.
    virtual std::optional<std::vector<ValueId>> values_to_dump() const = 0;
    /// Whether its thread has nothing better to do than to watch the device.
    virtual bool is_idle() = 0;
    /// A function that wakes it, from any thread.
    virtual std::function<void()> waker() = 0;
  };

  explicit Executor(const Plan& plan) : plan_(plan), frame_(plan) {}
  virtual ~Executor() = default;

  Frame& frame() { return frame_; }
  const Frame& frame() const { return frame_; }

  /// Starts a run, once the frame has begun it.
  virtual void begin(Observers /*observers*/) {}
  /// Limits the run that has begun to some outputs, by name. With null, it gives all.
  void choose_outputs(const Texts* names);
  /// Whether the chosen outputs can do without a node, which then only passes its messages on.
  bool skips(NodeId id) const { return !is_needed_.empty() && !is_needed_[id]; }
  virtual void fire(NodeId id) { frame_.compute(id); }
  /// For a node that changes parameters: stores them, where it was given a converted copy.
  void commit(NodeId id);

  /// Whether a node that has fired must wait for the device. If so, it is woken and then asks again, which
  /// throws the device's error if it has one.
  virtual bool defers(NodeId /*id*/, Waiter& /*waiter*/) { return false; }
  /// A tensor as the dump of a node may read it.
  virtual const Tensor& readable(NodeId /*id*/, ValueId value) const { return frame_.tensor(value); }

  /// The chosen outputs, which are the caller's own from here on.
  std::vector<Tensor> take_outputs();
  /// Of a timed run, where the nodes' messages do not show them.
  virtual std::vector<DeviceSpan> spans() const { return {}; }
  /// Drops what the run still holds, after its outputs were taken or after it failed.
  virtual void end() { frame_.end(); }

 protected:
  virtual void store(NodeId id, const Tensor& parameter, const Tensor& written);
  /// Moves the outputs to where the caller expects them.
  virtual void hand_over(std::vector<Tensor>& /*outputs*/) {}

  const Plan& plan_;
  Frame frame_;

 private:
  std::optional<std::vector<size_t>> chosen_ports_;
  /// By node. Empty where all are.
  std::vector<bool> is_needed_;
};

}  // namespace actorflow
