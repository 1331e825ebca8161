#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <mutex>

#include "cuda/driver.hpp"

namespace actorflow::cuda {

/// The one thread that waits for the device, so that no actor does. It lasts as long as the process.
class Watcher {
 public:
  using Done = std::function<void(std::exception_ptr)>;

  Watcher();
  void watch(cudaEvent_t event, Done done);

 private:
  struct Wait {
    cudaEvent_t event;
    Done done;
  };

  [[noreturn]] void poll();

  std::mutex mutex_;
  std::condition_variable has_arrivals_;
  std::list<Wait> arrivals_;
};

}  // namespace actorflow::cuda
