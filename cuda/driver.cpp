#include "cuda/driver.hpp"

#include <cstdlib>

#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

// The attention kernel and bfloat16 need it.
constexpr int least_capability = 80;

DeviceInfo chosen;

int local_rank() {
  const char* rank = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  return rank == nullptr ? 0 : static_cast<int>(std::strtol(rank, nullptr, 10));
}

int attribute(cudaDeviceAttr which, int ordinal) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, ordinal), "describing the device");
  return value;
}

}  // namespace

void check_cuda(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a library would take it for its own.
  fail("CUDA failed in {}: {}", doing, cudaGetErrorString(status));
}

void choose_device(const int* ordinal) {
  int driver = 0, count = 0;
  check_cuda(cudaDriverGetVersion(&driver), "looking for the driver");
  check(driver != 0, "NVIDIA's driver is not installed");
  check(driver / 1000 >= CUDART_VERSION / 1000, "the driver is for CUDA {}, and it needs {}", driver / 1000,
        CUDART_VERSION / 1000);
  check_cuda(cudaGetDeviceCount(&count), "looking for a GPU");
  chosen.ordinal = ordinal != nullptr ? *ordinal : local_rank() % count;
  check(chosen.ordinal >= 0 && chosen.ordinal < count, "there is no device {}: the machine has {}",
        chosen.ordinal, count);
  chosen.capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, chosen.ordinal) +
                      attribute(cudaDevAttrComputeCapabilityMinor, chosen.ordinal);
  check(chosen.capability >= least_capability, "device {} has compute capability {:.1f}, and it needs {:.1f}",
        chosen.ordinal, chosen.capability / 10.0, least_capability / 10.0);
  use_device();
}

const DeviceInfo& device_info() { return chosen; }

void use_device() { check_cuda(cudaSetDevice(chosen.ordinal), "selecting the device"); }

}  // namespace actorflow::cuda
