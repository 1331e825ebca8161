#include "engine/tensor/block_pool.hpp"

#include <algorithm>
#include <bit>

#include "engine/check.hpp"
#include "engine/multiples.hpp"
#include "engine/tensor/memory.hpp"

namespace actorflow {
namespace {

// Eight sizes to a doubling, so that a tensor which grows by a token a run keeps finding its block.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(std::max<int64_t>(bytes, 1), std::max(step, tensor_alignment));
}

}  // namespace

std::shared_ptr<std::byte> BlockPool::allocate(int64_t bytes) {
  const int64_t size = size_class(bytes);
  return {static_cast<std::byte*>(take(size)), [this, size](std::byte* block) { give(block, size); }};
}

void BlockPool::trim() {
  const std::lock_guard lock(mutex_);
  free_idle();
}

bool BlockPool::release_unused() {
  const std::lock_guard lock(mutex_);
  const int64_t before = idle_bytes_;
  for (auto& [size, idle] : idle_) {
    const auto end = idle.blocks.begin() + static_cast<int64_t>(idle.unused);
    std::for_each(idle.blocks.begin(), end, source_.give_back);
    idle_bytes_ -= size * (end - idle.blocks.begin());
    idle.blocks.erase(idle.blocks.begin(), end);
    idle.unused = idle.blocks.size();
  }
  return idle_bytes_ != before;
}

int64_t BlockPool::idle_bytes() {
  const std::lock_guard lock(mutex_);
  return idle_bytes_;
}

void* BlockPool::take(int64_t size) {
  {
    const std::lock_guard lock(mutex_);
    if (auto& [blocks, unused] = idle_[size]; !blocks.empty()) {
      void* block = blocks.back();
      blocks.pop_back();
      unused = std::min(unused, blocks.size());
      idle_bytes_ -= size;
      return block;
    }
  }
  if (void* block = source_.take(size)) return block;
  trim();
  void* block = source_.take(size);
  check(block != nullptr, "out of {}: cannot allocate {} bytes", source_.name, size);
  return block;
}

void BlockPool::give(void* block, int64_t size) {
  const std::lock_guard lock(mutex_);
  // Starting afresh evicts sizes that nobody asks for any more.
  if (idle_bytes_ + size > max_idle_bytes_) free_idle();
  if (size > max_idle_bytes_) return source_.give_back(block);
  idle_[size].blocks.push_back(block);
  idle_bytes_ += size;
}

void BlockPool::free_idle() {
  for (const auto& [size, idle] : idle_) {
    for (void* block : idle.blocks) source_.give_back(block);
  }
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace actorflow
