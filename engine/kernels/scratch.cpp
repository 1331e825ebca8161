#include "engine/kernels/scratch.hpp"

#include <vector>

#include "engine/tensor/memory.hpp"

namespace actorflow {
namespace {

// Larger blocks go back to the shared pool, so that many threads do not each keep one.
constexpr int64_t max_kept_bytes = 2 << 20;
// A shared pass nests a block for each of its runs.
constexpr size_t max_kept_blocks = 32;

struct Stack {
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = -1;
  };
  std::vector<Block> blocks;
  size_t depth = 0;
};

thread_local Stack stack;

}  // namespace

Scratch::Scratch(int64_t count) {
  Stack& own = stack;
  if (own.depth == own.blocks.size()) own.blocks.emplace_back();
  Stack::Block& block = own.blocks[own.depth];
  const int64_t bytes = count * int64_t{sizeof(float)};
  if (block.bytes < bytes) block = {allocate(bytes), bytes};
  data_ = reinterpret_cast<float*>(block.memory.get());
  ++own.depth;
}

Scratch::~Scratch() {
  Stack& own = stack;
  Stack::Block& block = own.blocks[--own.depth];
  if (block.bytes > max_kept_bytes || own.depth >= max_kept_blocks) block = {};
}

}  // namespace actorflow
