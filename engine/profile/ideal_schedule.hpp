#pragma once

#include "engine/profile/activity.hpp"

namespace actorflow {

/// When each handler would start if it took as long as it did and never waited for a thread. The longest
/// chain of that schedule is the critical path, whichever order the threads happened to take.
class IdealSchedule {
 public:
  enum class Scope : uint8_t { trace, each_step };

  /// A handler on a path, with the time that the path spends in it, and then before the next is sent.
  struct Leg {
    MessageIndex message;
    int64_t start, handling, lag;
  };

  IdealSchedule(const Activity& activity, Scope scope);

  /// These take a step, or 0 for the whole trace. The path starts with its first leg.
  int64_t length(int32_t part) const { return ends_[part].time; }
  std::vector<Leg> critical_path(int32_t part) const;

  /// By message: how much later it could start without lengthening the critical path.
  std::vector<int64_t> slack() const;

 private:
  struct Instant {
    MessageIndex message = no_message;
    int64_t time = 0;
  };

  int32_t part_of(MessageIndex index) const {
    return scope_ == Scope::trace ? 0 : activity_.links[index].step;
  }
  /// Whether its part has to wait for it.
  bool counts(MessageIndex index) const;
  /// Calls `visit(earlier, offset)`: the message cannot start until `offset` after `earlier` has.
  void for_each_dependency(MessageIndex index, const auto& visit) const;
  /// The dependency that holds a message up the longest.
  Instant readiness(MessageIndex index) const;

  const Activity& activity_;
  Scope scope_;
  std::vector<int64_t> earliest_;
  std::vector<Instant> ends_;
};

}  // namespace actorflow
