#pragma once

#include <map>

#include "engine/collective/exchange.hpp"

namespace actorflow {

/// The transport between ranks in one process. The last member to arrive moves everyone's data.
class LocalTransport final : public Transport {
 public:
  void start(Exchange exchange) override;
  void expire(double seconds) override;

 private:
  struct Meeting {
    /// By member. An empty slot has no group, and one that has been answered has no `done`.
    std::vector<Exchange> slots;
    size_t arrived = 0;
    int64_t last_arrival = 0;
    /// Set once it has expired, for those who come later.
    std::exception_ptr error;

    void answer(const std::exception_ptr& outcome);
  };

  std::map<std::tuple<uint64_t, int32_t, std::string>, Meeting> meetings_;
};

}  // namespace actorflow
