#include "engine/cuda/gpu.hpp"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <mutex>

#include "engine/check.hpp"

namespace actorflow {
namespace {

std::filesystem::path module_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&module_path), &library);
  return std::filesystem::path(library.dli_fname).replace_filename("libactorflow_cuda.so");
}

Gpu* open(std::optional<int> ordinal) {
  const std::filesystem::path path = module_path();
  check(std::filesystem::exists(path),
        "this build has no {}, because the CUDA 13 toolkit and cuDNN 9 were not found when it was made",
        path.filename().string());
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) fail("a library is missing: {}", dlerror());
  auto* open_gpu = reinterpret_cast<OpenGpu*>(dlsym(module, open_gpu_symbol));
  check(open_gpu != nullptr, "{} is not actorflow's module", path.string());
  return open_gpu(ordinal ? &*ordinal : nullptr);
}

}  // namespace

Gpu& gpu(std::optional<int> ordinal) {
  // Never destroyed: tensors in static storage may outlive any other static.
  static std::atomic<Gpu*> opened = nullptr;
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

Tensor on_host(const Tensor& tensor) {
  if (!is_on_gpu(tensor)) return tensor;
  Tensor copy(on(Device::host, tensor.form()), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

}  // namespace actorflow
