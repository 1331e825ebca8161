#pragma once

#include <cstdint>
#include <utility>

namespace actorflow {

/// Owns a file descriptor, which may be -1.
class Descriptor {
 public:
  enum class Lock : uint8_t { shared, exclusive };

  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  /// Locks the file or folder until this is destroyed or the process ends. Returns false only if another
  /// descriptor's lock is in the way: some file systems have no locks, and must still be usable.
  bool try_lock(Lock lock);

 private:
  int number_ = -1;
  bool is_locked_ = false;
};

}  // namespace actorflow
