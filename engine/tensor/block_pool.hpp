#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace actorflow {

/// Keeps blocks that were let go, up to a bound, for whoever next asks for their size. It must outlive them.
class BlockPool {
 public:
  struct Source {
    /// As in `out of memory`.
    const char* name;
    /// Null where there is no room.
    void* (*take)(int64_t bytes);
    void (*give_back)(void* block);
  };

  BlockPool(Source source, int64_t max_idle_bytes) : source_(source), max_idle_bytes_(max_idle_bytes) {}

  std::shared_ptr<std::byte> allocate(int64_t bytes);
  /// Hands the idle blocks back to the source.
  void trim();

 private:
  void* take(int64_t size);
  void give(void* block, int64_t size);
  void free_idle();

  Source source_;
  int64_t max_idle_bytes_;
  std::mutex mutex_;
  std::unordered_map<int64_t, std::vector<void*>> idle_;
  int64_t idle_bytes_ = 0;
};

}  // namespace actorflow
