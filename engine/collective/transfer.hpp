#pragma once

#include "engine/collective/exchange.hpp"
#include "engine/collective/link.hpp"

namespace actorflow {

/// One process's part in moving an exchange's data, once all members are known to agree. A sum is an
/// all-to-all, a sum in the members' order and an all-gather, so its bits are those of ranks in one process.
class Transfer {
 public:
  /// `tags` are by member: what each takes this exchange's messages under.
  Transfer(ProcessLink& link, const Exchange& exchange, std::vector<int> tags);

  /// Goes on as far as it can, and returns whether it is over.
  bool advance();
  /// The ranks that it waits for, if no message has arrived or left for so long. Else none.
  std::vector<int> stalled_by(double seconds);

 private:
  /// Elements of one tensor that one member adds up.
  struct Slice {
    size_t port;
    int64_t first, count;
    size_t owner;
    /// For the owner: what each member gave.
    std::vector<Tensor> terms;
  };

  struct Message {
    ProcessLink::Request request;
    int rank;
  };

  void cut_slices();
  void collect_terms();
  void add_terms();
  void share_sums();
  void move_parts(size_t port);
  void send(std::span<const std::byte> bytes, size_t member);
  void receive(std::span<std::byte> bytes, size_t member);

  ProcessLink& link_;
  const Exchange& exchange_;
  std::vector<int> tags_;
  size_t slot_;
  std::vector<Slice> slices_;
  std::vector<Message> messages_;
  int64_t last_progress_ns_;
};

}  // namespace actorflow
