#include "engine/threads/forks.hpp"

#include <pthread.h>

#include <atomic>
#include <vector>

namespace actorflow {
namespace {

struct Forks {
  static Forks& instance() {
    static Forks* const forks = [] {
      pthread_atfork([] { instance().lock(); }, [] { instance().unlock(); },
                     [] {
                       ++instance().generation;
                       instance().unlock();
                     });
      return new Forks;
    }();
    return *forks;
  }

  void lock() {
    mutex.lock();
    for (std::mutex* other : held) other->lock();
  }

  void unlock() {
    for (std::mutex* other : held) other->unlock();
    mutex.unlock();
  }

  std::atomic<int> generation = 0;
  std::mutex mutex;
  std::vector<std::mutex*> held;
};

}  // namespace

int fork_generation() { return Forks::instance().generation.load(std::memory_order_relaxed); }

void hold_across_forks(std::mutex& mutex) {
  Forks& forks = Forks::instance();
  const std::lock_guard lock(forks.mutex);
  forks.held.push_back(&mutex);
}

}  // namespace actorflow
