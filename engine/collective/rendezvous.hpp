#pragma once

#include <list>
#include <map>
#include <set>

#include "engine/collective/transfer.hpp"

namespace actorflow {

/// One process's side of the exchanges between processes. Each member first tells the others that it has
/// come, and with what, so exchanges may begin in any order and a mismatch is found before any data moves.
class Rendezvous {
 public:
  explicit Rendezvous(ProcessLink& link) : link_(link) {}

  /// `job` tells apart the jobs of one program.
  void start(int job, Exchange exchange);
  /// Does what can be done without waiting. Returns whether anything happened.
  bool poll();
  /// Fails the exchanges that have waited so long for a member to come, or for its data.
  void expire(double seconds);
  bool is_idle() const { return breakdown_ || (open_.empty() && outbox_.empty() && staying_.empty()); }

  /// Tells the other ranks to wait for this one no more. Each then shows that it is alive until it leaves
  /// too.
  void say_goodbye(int rank, int size);
  /// After the goodbye: when the rank that has been silent for longest was last heard.
  std::optional<int64_t> last_heard_ns() const;
  /// Whether every rank has said goodbye, and nothing is under way.
  bool is_over() const { return has_left_ && !breakdown_ && is_idle(); }

 private:
  struct Peer {
    Arrival arrival;
    int tag;
  };
  struct Open {
    Exchange exchange;
    int64_t since;
    std::optional<Transfer> transfer;
  };

  void post(const std::vector<int>& ranks, std::string note);
  void reassure_departed();
  void read(const ProcessLink::Note& note);
  /// Returns whether it is over.
  bool advance(const std::string& key, Open& open);
  std::pair<std::vector<int>, std::vector<int>> present_and_missing(const std::string& key,
                                                                    const CollectiveGroup& group);

  ProcessLink& link_;
  int last_tag_ = 0;
  std::map<std::string, Open> open_;
  /// By key and then by rank, this one included. A rank may be a whole exchange ahead under one key.
  std::map<std::string, std::map<int, std::list<Peer>>> peers_;
  std::set<int> departed_;
  /// Ranks that missed a timeout and have sent nothing since. A step's later collectives do not wait for them
  /// all over again.
  std::map<int, std::exception_ptr> overdue_;
  /// Data that stopped half way cannot be called back. The link is then left alone, lest it arrive in memory
  /// that has another use by now.
  std::exception_ptr breakdown_;

  bool has_left_ = false;
  /// Once this rank has left: the ranks that have not, and when each was last heard.
  std::map<int, int64_t> staying_;
  int64_t next_heartbeat_ns_ = 0;

  std::list<std::pair<std::shared_ptr<const std::string>, ProcessLink::Request>> outbox_;
};

}  // namespace actorflow
