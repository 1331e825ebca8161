// What decides which nodes run on the GPU. Costs are those of a large one, computed like all others.
#pragma once

#include "engine/kernels/candidate.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/memory.hpp"

namespace actorflow {

/// Whether a GPU's memory may hold the dtype.
bool fits_gpu(DType dtype);

/// The conversions that change a tensor's device.
inline constexpr std::string_view to_device_op = "ToDevice", to_host_op = "ToHost";

/// A launch that reads and writes so many bytes, and does so many operations on the given dtype.
double gpu_kernel_ns(double bytes, double operations = 0, DType dtype = DType::float32);
double transfer_ns(double bytes);

/// Whether any of its ports is in device memory.
bool is_on_gpu(const Candidate& candidate);

/// The bytes that a tensor takes in an arena. A GPU reads fastest from the start of a cache line.
inline int64_t room_for(const Form& form, const Shape& shape) {
  return round_up(stored_bytes(form, shape), is_on_gpu(form) ? 256 : tensor_alignment);
}

/// Whether a node only works out sizes. It then stays on the host, and is done when shapes are bound.
bool follows_from_shapes(const Site& site);

/// Lets views follow their tensors to the GPU, and leaves the CPU only the work that has no kernel there.
void prefer_gpu(const Site& site, Candidates& candidates);

/// The same ports in device memory, but for those that follow from shapes.
Candidate moved_to_gpu(Candidate candidate, const Site& site);

}  // namespace actorflow
