// The door to the GPU. The module in cuda/ implements it, and is loaded when a model first asks for that
// target.
#pragma once

#include <exception>
#include <functional>
#include <optional>

#include "engine/tensor/statistics.hpp"

namespace actorflow {

/// A point in a queue.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;
  /// False after a fault too.
  virtual bool is_reached() const = 0;
  /// Both must be timed, and reached.
  virtual int64_t nanoseconds_since(const DeviceEvent& earlier) const = 0;
};

/// Launches that can be replayed as one.
class Recording {
 public:
  virtual ~Recording() = default;
};

/// Work that the device does in order. Only `synchronize` waits for it. For one thread at a time.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;

  /// Each end is in device memory or in pinned memory.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void mark(DeviceEvent& event) = 0;
  virtual void follow(const DeviceEvent& event) = 0;
  /// Follows what the program has put on CUDA's default stream.
  virtual void follow_program() = 0;
  virtual void synchronize() = 0;

  /// Takes down, in place of doing it, what `enqueue` puts on this queue and on those that follow it. They
  /// must all have been followed by this one in the end.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& enqueue) = 0;
  virtual void replay(const Recording& recording) = 0;

  /// A kernel that meets an index out of range writes `signature` to `fault`, which is pinned.
  int32_t* fault = nullptr;
  int32_t signature = 0;
  /// Set by `synchronize`, which a recording cannot hold.
  bool has_stalled = false;
};

/// Thread-safe.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual int ordinal() const = 0;

  /// Both come from pools, so a block must be kept until the device is done with it.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;

  // These wait for their own work, and follow no queue.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void zero(void* data, int64_t bytes) = 0;
  virtual Statistics statistics(const Tensor& tensor) = 0;
  virtual uint64_t checksum(const Tensor& tensor) = 0;

  virtual std::unique_ptr<DeviceQueue> make_queue() = 0;
  virtual std::unique_ptr<DeviceEvent> make_event(bool is_timed = false) = 0;
  /// Calls `done` on a thread of the module's, with the device's error if it has one.
  virtual void when_reached(const DeviceEvent& event, std::function<void(std::exception_ptr)> done) = 0;

  /// Enqueues the conversion of one tensor into another, both on the device and with no blocks.
  using Conversion = std::function<void(DeviceQueue&, const Tensor& to, const Tensor& from)>;
  virtual Conversion conversion(const Form& from, const Form& to, const Shape& shape) = 0;
};

/// The one GPU that a process uses, which the first call chooses. Fails with what is missing: the module, a
/// library, the driver or the device.
Gpu& gpu(std::optional<int> ordinal = {});
/// Makes `device` that GPU, in place of the module's. It must come before the first call of `gpu`.
void use_gpu(Gpu& device);

inline bool is_on_gpu(const Form& form) { return form.device == Device::cuda; }
inline bool is_on_gpu(const Tensor& tensor) { return is_on_gpu(tensor.form()); }

inline Form on(Device device, Form form) {
  form.device = device;
  return form;
}

/// The tensor itself, or a copy of it where it is on the device.
Tensor on_host(const Tensor& tensor);

/// What the module exports under this name. With no ordinal, it takes the local MPI rank's device, or the
/// first.
using OpenGpu = Gpu*(const int* ordinal);
inline constexpr const char* open_gpu_symbol = "actorflow_open_gpu";

}  // namespace actorflow
