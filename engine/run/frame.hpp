#pragma once

#include <atomic>

#include "engine/run/binding.hpp"

namespace actorflow {

class DeviceRun;

/// The tensors of one run at a time, in one arena. Nodes that the graph does not order may use it at once.
class Frame {
 public:
  explicit Frame(const Plan& plan);
  ~Frame();

  /// Null unless the target is a GPU.
  DeviceRun* device() const { return device_.get(); }

  /// Takes the inputs, in the model's order, and lays the arena out for their shapes.
  void begin(std::vector<Tensor> inputs, Moment moment, BindingCache& bindings);

  const Tensor& tensor(ValueId id) const { return tensors_[id]; }
  /// Hands a node one of its inputs.
  void deliver(Use use, const Tensor& tensor) { ports_[use.node].inputs[use.port] = &tensor; }
  Call call(NodeId id) const {
    return {plan_.graph.node(id), ports_[id].inputs, ports_[id].outputs, moment_};
  }

  /// Computes a node's outputs. An error names the node and its inputs.
  void fire(NodeId id);
  /// The same, once its queue is chosen. A node on the CPU has none.
  void fire_on(NodeId id, DeviceQueue* queue);
  /// For a node that changes parameters: stores them, where it was given a converted copy.
  void commit(NodeId id) const;
  /// Frees those of a node's inputs that nobody else will read.
  void release_inputs(NodeId id);

  /// The model's outputs, which are the caller's own from here on.
  std::vector<Tensor> take_outputs();
  /// Drops what the run still holds, after its outputs were taken or after it failed.
  void end();

 private:
  struct Ports {
    std::vector<const Tensor*> inputs;
    std::vector<Tensor*> outputs;
  };

  void rebind(std::shared_ptr<const Binding> binding);
  void allocate_outputs(NodeId id);
  void fire_late(NodeId id, const Call& call);
  void settle_nans(NodeId id) const;

  const Plan& plan_;
  std::vector<Tensor> tensors_;
  std::vector<Ports> ports_;
  std::vector<std::atomic<int32_t>> readers_left_;
  std::vector<bool> has_visible_bits_;
  std::shared_ptr<const Binding> binding_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = -1;
  std::vector<Tensor> inputs_;
  Moment moment_;
  std::unique_ptr<DeviceRun> device_;
};

}  // namespace actorflow
