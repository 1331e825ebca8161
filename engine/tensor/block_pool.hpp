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
  /// The same for those that have been idle since the last call. Returns whether there were any.
  bool release_unused();
  int64_t idle_bytes();
  /// For `hold_across_forks`.
  std::mutex& mutex() { return mutex_; }

 private:
  struct IdleBlocks {
    std::vector<void*> blocks;
    /// So many at the front have not been taken since `release_unused`.
    size_t unused = 0;
  };

  void* take(int64_t size);
  void give(void* block, int64_t size);
  void free_idle();

  Source source_;
  int64_t max_idle_bytes_;
  std::mutex mutex_;
  std::unordered_map<int64_t, IdleBlocks> idle_;
  int64_t idle_bytes_ = 0;
};

}  // namespace actorflow
