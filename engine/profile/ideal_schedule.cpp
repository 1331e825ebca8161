#include "engine/profile/ideal_schedule.hpp"

namespace actorflow {

void IdealSchedule::for_each_dependency(MessageIndex index, const auto& visit) const {
  const Activity::Link& link = activity_.links[index];
  const MessageRecord& message = activity_.message(index);
  if (link.cause != no_message && part_of(link.cause) == part_of(index))
    visit(link.cause, message.sent - activity_.message(link.cause).started);
  if (link.joined != no_message && part_of(link.joined) == part_of(index)) {
    const MessageRecord& joined = activity_.message(link.joined);
    int64_t offset = std::min(joined.finished, message.started) - joined.started;
    // A step depends on the whole of a shared pass, even where another step made it.
    if (message.kind == MessageKind::shared && link.cause != no_message)
      offset += message.sent - activity_.message(link.cause).started;
    visit(link.joined, offset);
  }
}

IdealSchedule::IdealSchedule(const Activity& activity, Scope scope)
    : activity_(activity),
      scope_(scope),
      earliest_(activity.size()),
      ends_(scope == Scope::trace ? 1 : activity.steps.size()) {
  for (MessageIndex index = 0; index < activity.size(); ++index) {
    if (part_of(index) == Activity::none) continue;
    earliest_[index] = readiness(index).time;
    const int64_t finish = earliest_[index] + activity.duration(index);
    if (Instant& end = ends_[part_of(index)]; counts(index) && finish >= end.time) end = {index, finish};
  }
}

bool IdealSchedule::counts(MessageIndex index) const {
  return scope_ == Scope::trace || activity_.receiver(index).role != ActorRole::dump;
}

IdealSchedule::Instant IdealSchedule::readiness(MessageIndex index) const {
  Instant ready{no_message, -1};
  for_each_dependency(index, [&](MessageIndex earlier, int64_t offset) {
    if (earliest_[earlier] + offset > ready.time) ready = {earlier, earliest_[earlier] + offset};
  });
  if (ready.message != no_message) return ready;
  const int64_t begin = scope_ == Scope::trace ? activity_.begin : activity_.steps[part_of(index)].begin;
  return {no_message, activity_.message(index).sent - begin};
}

std::vector<IdealSchedule::Leg> IdealSchedule::critical_path(int32_t part) const {
  std::vector<Leg> legs;
  for (auto [index, until] = ends_[part]; index != no_message; index = readiness(index).message) {
    const int64_t start = earliest_[index], handling = std::min(until - start, activity_.duration(index));
    legs.push_back({index, start, handling, until - start - handling});
    until = start;
  }
  std::ranges::reverse(legs);
  return legs;
}

std::vector<int64_t> IdealSchedule::slack() const {
  std::vector<int64_t> slack(activity_.size(), INT64_MAX);
  for (MessageIndex index = activity_.size() - 1; index >= 0; --index) {
    if (part_of(index) == Activity::none) continue;
    if (counts(index))
      slack[index] =
          std::min(slack[index], length(part_of(index)) - earliest_[index] - activity_.duration(index));
    if (slack[index] == INT64_MAX) continue;
    for_each_dependency(index, [&](MessageIndex earlier, int64_t offset) {
      slack[earlier] =
          std::min(slack[earlier], slack[index] + earliest_[index] - offset - earliest_[earlier]);
    });
  }
  return slack;
}

}  // namespace actorflow
