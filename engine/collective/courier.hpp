#pragma once

#include <list>
#include <map>
#include <set>

#include "engine/collective/traffic.hpp"

namespace actorflow {

/// One process's side of the exchanges between processes. Each member first tells the others that it has
/// come, and with what, so exchanges may begin in any order and a mismatch is found before any data moves.
class Courier {
 public:
  explicit Courier(ProcessLink& link) : link_(link) {}

  /// `job` tells apart the jobs of one program.
  void start(int job, Exchange exchange);
  /// Does what can be done without waiting. Returns whether anything happened.
  bool poll();
  void expire(double seconds);
  bool is_idle() const { return open_.empty() && outbox_.empty(); }
  /// Tells these ranks to wait for this one no more.
  void say_goodbye(const std::vector<int>& ranks);

 private:
  struct Guest {
    Arrival arrival;
    int tag;
  };
  struct Open {
    Exchange exchange;
    int64_t since;
    std::optional<Traffic> traffic;
  };

  void post(const std::vector<int>& ranks, std::string note);
  void read(const ProcessLink::Note& note);
  /// Returns whether it is over.
  bool advance(const std::string& key, Open& open);
  std::pair<std::vector<int>, std::vector<int>> present_and_missing(const std::string& key,
                                                                    const Venue& venue);

  ProcessLink& link_;
  int last_tag_ = 0;
  std::map<std::string, Open> open_;
  /// By key and then by rank, this one included. A rank may be a whole exchange ahead under one key.
  std::map<std::string, std::map<int, std::list<Guest>>> guests_;
  std::set<int> departed_;
  std::list<std::pair<std::shared_ptr<const std::string>, ProcessLink::Request>> outbox_;
};

}  // namespace actorflow
