#include "engine/files/descriptor.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace actorflow {

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  std::swap(is_locked_, other.is_locked_);
  return *this;
}

Descriptor::~Descriptor() {
  // Closing is not enough while a forked child, such as a data loader's worker, has the descriptor too.
  if (is_locked_) flock(number_, LOCK_UN);
  if (number_ >= 0) close(number_);
}

bool Descriptor::try_lock(Lock lock) {
  is_locked_ = flock(number_, (lock == Lock::shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
  return is_locked_ || errno != EWOULDBLOCK;
}

}  // namespace actorflow
