#include "cuda/compiler.hpp"

#include <nvrtc.h>

#include <array>

#include "device_sources.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

void check_nvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string fetch(nvrtcProgram program, nvrtcResult (*size_of)(nvrtcProgram, size_t*),
                  nvrtcResult (*read)(nvrtcProgram, char*)) {
  size_t size = 0;
  check_nvrtc(size_of(program, &size));
  std::string bytes(size, '\0');
  check_nvrtc(read(program, bytes.data()));
  return bytes;
}

std::string compile(const std::string& source) {
  nvrtcProgram program = nullptr;
  check_nvrtc(
      nvrtcCreateProgram(&program, (sources::prelude + source).c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::shared_ptr<void> owner(nullptr, [&](void*) { nvrtcDestroyProgram(&program); });
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", device_info().capability);
  const std::array options{architecture.c_str(), "--std=c++17", "--device-as-default-execution-space",
                           "--minimal", "--disable-warnings"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS)
    fail("NVRTC cannot compile its kernel: {}",
         fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  return fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

cudaKernel_t load(const std::string& image) {
  use_device();
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  check_cuda(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
             "loading a kernel");
  check_cuda(cudaLibraryGetKernel(&kernel, library, "run"), "loading a kernel");
  return kernel;
}

}  // namespace

std::string_view type_name(DType dtype) { return dtype == DType::boolean ? "bool" : format_as(dtype); }

std::string literal(float value) {
  return fmt::format("__uint_as_float({:#x}U)", std::bit_cast<uint32_t>(value));
}

DeviceKernel::DeviceKernel(const std::string& source)
    : kernel_(CompileCache<CUkern_st>::order(source, [source] { return load(compile(source)); })) {}

void DeviceKernel::launch(Queue& queue, int64_t blocks, int64_t threads, std::span<const Word> words) const {
  check<Unsupported>(blocks <= INT32_MAX, "it is too large for one launch");
  // The kernel may start while the one before it drains. `await_inputs` holds it back.
  cudaLaunchAttribute early_start{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(blocks),
                                  .blockDim = dim3(threads),
                                  .stream = queue.stream(),
                                  .attrs = &early_start,
                                  .numAttrs = device_info().capability >= 90 ? 1U : 0U};
  void* argument = const_cast<Word*>(words.data());
  check_cuda(cudaLaunchKernelExC(&config, kernel_.get(), &argument), "a launch");
}

}  // namespace actorflow::cuda
