#include "engine/tensor/gpu.hpp"

#include <atomic>
#include <mutex>

#include "engine/check.hpp"
#include "engine/module.hpp"

namespace actorflow {
namespace {

// Never destroyed: tensors in static storage may outlive any other static.
std::atomic<Gpu*> opened = nullptr;

Gpu* open(std::optional<int> ordinal) {
  auto* open_gpu = in_context(
      [] { return "it needs a build that found the CUDA 13 toolkit and cuDNN 9, and their libraries"; },
      [] { return module_entry<OpenGpu>("actorflow_cuda", open_gpu_symbol); });
  return open_gpu(ordinal ? &*ordinal : nullptr);
}

}  // namespace

Gpu& gpu(std::optional<int> ordinal) {
  if (opened == nullptr) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (opened == nullptr)
      opened = in_context([] { return "the cuda target cannot be used"; }, [&] { return open(ordinal); });
  }
  Gpu& device = *opened;
  check<Unsupported>(!ordinal || ordinal == device.ordinal(),
                     "a process uses one GPU, and this one has taken device {}", device.ordinal());
  return device;
}

void use_gpu(Gpu& device) {
  Gpu* none = nullptr;
  check(opened.compare_exchange_strong(none, &device), "the process has a GPU already");
}

Tensor on_host(const Tensor& tensor) {
  if (!is_on_gpu(tensor)) return tensor;
  Tensor copy(on(Device::host, tensor.form()), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

}  // namespace actorflow
