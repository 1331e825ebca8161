#pragma once

#include "cuda/driver.hpp"
#include "engine/ops/call.hpp"
#include "engine/tensor/gpu.hpp"

namespace actorflow::cuda {

class Event final : public DeviceEvent {
 public:
  explicit Event(bool is_timed = false);
  Event(const Event&) = delete;
  ~Event() override;

  static cudaEvent_t of(const DeviceEvent& event) { return static_cast<const Event&>(event).handle_; }
  bool is_reached() const override { return cudaEventQuery(handle_) == cudaSuccess; }
  int64_t nanoseconds_since(const DeviceEvent& earlier) const override;

 private:
  cudaEvent_t handle_ = nullptr;
};

/// A CUDA stream, with the memory that its kernels may use as they run.
class Queue final : public DeviceQueue {
 public:
  Queue();
  Queue(const Queue&) = delete;
  ~Queue() override;

  static Queue& of(const Call& call) { return static_cast<Queue&>(*call.run_context().queue); }

  /// Also makes the device this thread's.
  cudaStream_t stream() const;
  /// Good until the next node's launch on this queue. A second call may give the same memory.
  std::byte* scratch(int64_t bytes);

  void copy(void* to, const void* from, int64_t bytes) override;
  void mark(DeviceEvent& event) override;
  void follow(const DeviceEvent& event) override;
  void follow_program() override;
  void synchronize() override;
  std::unique_ptr<Recording> record(const std::function<void()>& enqueue) override;
  void replay(const Recording& recording) override;

 private:
  cudaStream_t stream_ = nullptr;
  Event program_;
  // The smaller ones stay, since recordings point into them.
  std::vector<std::shared_ptr<std::byte>> scratches_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace actorflow::cuda
