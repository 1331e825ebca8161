#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace actorflow::cuda {

/// Fails with CUDA's own words, unless the call succeeded.
void check_cuda(cudaError_t status, std::string_view doing);

struct DeviceInfo {
  int ordinal = 0;
  /// Such as 90.
  int capability = 0;
};

/// Chooses the process's device. Fails with what is missing.
void choose_device(const int* ordinal);
const DeviceInfo& device_info();

/// Makes that device this thread's. Each way into the module starts with it.
void use_device();

}  // namespace actorflow::cuda
