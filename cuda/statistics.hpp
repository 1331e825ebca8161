#pragma once

#include "cuda/queue.hpp"
#include "engine/tensor/statistics.hpp"

namespace actorflow::cuda {

/// `statistics_of` and `checksum_of` for a tensor on the device. Only a few numbers leave it. Both wait.
Statistics statistics_on(Queue& queue, const Tensor& tensor);
uint64_t checksum_on(Queue& queue, const Tensor& tensor);

}  // namespace actorflow::cuda
