// A GPU made of host memory, on which the executor's streams, events, recordings and placement run in CI.
// ACTORFLOW_TEST_GPU=fake puts it in the place of the real one.
#pragma once

#include <atomic>
#include <cstdint>

namespace actorflow::test {

struct FakeGpuCounts {
  std::atomic<int64_t> replays;
  /// How often a queue waited for an event of another.
  std::atomic<int64_t> waits_between_queues;
};

/// Null unless the tests run on the fake GPU.
const FakeGpuCounts* fake_gpu_counts();

}  // namespace actorflow::test
