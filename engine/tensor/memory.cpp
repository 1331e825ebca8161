#include "engine/tensor/memory.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "engine/tensor/block_pool.hpp"

namespace actorflow {
namespace {

constexpr int64_t huge_page = 2 << 20;
constexpr int64_t max_idle_bytes = 256 << 20;

std::atomic<int64_t> blocks_taken = 0;

void* from_system(int64_t size) {
  ++blocks_taken;
  const bool huge = size >= huge_page;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? huge_page : tensor_alignment, size) != 0) return nullptr;
  if (huge) madvise(block, size, MADV_HUGEPAGE);
  return block;
}

// Never destroyed: tensors in static storage may outlive any other static.
BlockPool& pool() {
  static auto* instance = new BlockPool({"memory", from_system, std::free}, max_idle_bytes);
  return *instance;
}

}  // namespace

std::shared_ptr<std::byte> allocate(int64_t bytes) { return pool().allocate(bytes); }

void trim_memory_pool() { pool().trim(); }

int64_t system_allocations() { return blocks_taken; }

}  // namespace actorflow
