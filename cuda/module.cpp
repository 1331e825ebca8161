// The module's side of the door. Its kernels register themselves as it loads.
#include <cstring>

#include "cuda/statistics.hpp"
#include "cuda/sweep.hpp"
#include "cuda/watcher.hpp"
#include "engine/tensor/block_pool.hpp"

namespace actorflow::cuda {
namespace {

constexpr int64_t max_idle_bytes = int64_t{1} << 30;

template <cudaError_t (*Allocate)(void**, size_t)>
void* take(int64_t bytes) {
  use_device();
  void* block = nullptr;
  const cudaError_t status = Allocate(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check_cuda(status, "an allocation");
  return block;
}

class CudaGpu final : public Gpu {
 public:
  int ordinal() const override { return device_info().ordinal; }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override { return memory_.allocate(bytes); }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override { return pinned_.allocate(bytes); }

  void copy(void* to, const void* from, int64_t bytes) override {
    aside([&](Queue& queue) { queue.copy(to, from, bytes); });
  }

  void zero(void* data, int64_t bytes) override {
    aside([&](Queue& queue) { check_cuda(cudaMemsetAsync(data, 0, bytes, queue.stream()), "a fill"); });
  }

  Statistics statistics(const Tensor& tensor) override {
    Statistics result;
    aside([&](Queue& queue) { result = statistics_on(queue, tensor); });
    return result;
  }

  uint64_t checksum(const Tensor& tensor) override {
    uint64_t result = 0;
    aside([&](Queue& queue) { result = checksum_on(queue, tensor); });
    return result;
  }

  std::unique_ptr<DeviceQueue> make_queue() override { return std::make_unique<Queue>(); }
  std::unique_ptr<DeviceEvent> make_event(bool is_timed) override {
    return std::make_unique<Event>(is_timed);
  }

  void when_reached(const DeviceEvent& event, Watcher::Done done) override {
    watcher_.watch(Event::of(event), std::move(done));
  }

  Conversion conversion(const Form& from, const Form& to, const Shape& shape) override {
    const Sweep sweep(
        {shape, {{from.dtype, from.layout.strides(shape)}}, {{to.dtype, to.layout.strides(shape)}}},
        copy_formula());
    return [sweep](DeviceQueue& queue, const Tensor& result, const Tensor& source) {
      sweep(static_cast<Queue&>(queue), {source.bytes(), result.bytes()});
    };
  }

 private:
  // Does work that belongs to no run. A tensor may be the program's, and still in the making.
  void aside(const std::function<void(Queue&)>& enqueue) {
    const std::lock_guard lock(aside_mutex_);
    aside_.follow_program();
    enqueue(aside_);
    aside_.synchronize();
  }

  BlockPool memory_{{"GPU memory", take<cudaMalloc>, [](void* block) { cudaFree(block); }}, max_idle_bytes};
  BlockPool pinned_{{"pinned memory", take<cudaMallocHost>, [](void* block) { cudaFreeHost(block); }},
                    max_idle_bytes};
  std::mutex aside_mutex_;
  Queue aside_;
  Watcher watcher_;
};

}  // namespace

extern "C" Gpu* actorflow_open_gpu(const int* ordinal) {
  choose_device(ordinal);
  return new CudaGpu;
}

}  // namespace actorflow::cuda
