#include "cuda/statistics.hpp"

#include <algorithm>
#include <array>

#include "cuda/compiler.hpp"
#include "device_sources.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

constexpr int64_t threads = 256, elements_per_thread = 8, max_blocks = 512;

// As in cuda/device/statistics.cuh.
struct Summary {
  double min, max, sum, squares;
  int64_t negatives, positives, nans, negative_infinities, positive_infinities;
  uint64_t checksum;
};

std::vector<Summary> summarise(Queue& queue, const Tensor& tensor) {
  const DeviceKernel kernel(fmt::format("using Element = {};\nusing Bits = uint{};\n{}",
                                        type_name(tensor.dtype()), 8 * size_of(tensor.dtype()),
                                        sources::statistics));
  const int64_t blocks = std::clamp<int64_t>(tensor.count() / (threads * elements_per_thread), 1, max_blocks);
  const auto pinned = gpu().allocate_pinned(max_blocks * sizeof(Summary));
  kernel.launch(queue, blocks, threads,
                std::array{word_of(tensor.bytes()), word_of(pinned.get()), tensor.count()});
  queue.synchronize();
  const auto* parts = reinterpret_cast<const Summary*>(pinned.get());
  return {parts, parts + blocks};
}

}  // namespace

Statistics statistics_on(Queue& queue, const Tensor& tensor) {
  Statistics total{.count = tensor.count()};
  for (const Summary& part : summarise(queue, tensor)) {
    total.add({0, part.min, part.max, part.sum, part.squares, part.negatives, part.positives, part.nans,
               part.negative_infinities, part.positive_infinities});
  }
  return total;
}

uint64_t checksum_on(Queue& queue, const Tensor& tensor) {
  uint64_t sum = 0;
  for (const Summary& part : summarise(queue, tensor)) sum += part.checksum;
  return sum;
}

}  // namespace actorflow::cuda
