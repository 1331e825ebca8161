// Replays the recorded messages in virtual time, once as they were and once with a change.
#include <charconv>
#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "engine/check.hpp"
#include "engine/cluster/replay.hpp"
#include "engine/explain/fused_modules.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/profile/analysis.hpp"

namespace actorflow {
namespace {

// A longer gap before a handler is no longer the cost of passing a message.
constexpr int64_t max_dispatch_ns = 2000;
// No thread joins a loop for less.
constexpr double least_piece_ns = 3000;
constexpr int max_workers = 4096;

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && rest == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

class Scenario {
 public:
  explicit Scenario(const Activity& activity) : node_speeds(activity.nodes.size(), 1), activity_(activity) {}

  void apply(std::string_view change) {
    const size_t sign = change.rfind('=');
    const std::string_view subject = change.substr(0, sign), value = change.substr(sign + 1);
    const std::string_view kind = subject.substr(0, subject.find(':'));
    const std::string_view name = subject.substr(std::min(subject.size(), kind.size() + 1));
    const bool is_known = subject == "workers" || kind == "link" || kind == "node" || kind == "module" ||
                          kind == "op" || kind == "rank";
    check(sign != std::string_view::npos && is_known,
          "it should read node:NAME=2, module:PATH=2, op:NAME=2, rank:N=2, link=2, link:A-B=2 or workers=N");
    if (subject == "workers") return set_workers(number_in<int>(value).value_or(0));
    const double speed = number_in<double>(value.substr(0, value.size() - value.ends_with('x'))).value_or(0);
    check(speed >= 1e-6, "'{}' is not a speed such as 2 for twice as fast, or 0.5 for half", value);
    if (kind == "link") {
      speed_up_links(name, speed);
    } else {
      speed_up_nodes(kind, name, speed);
    }
  }

  std::vector<double> node_speeds;
  // By the message that begins or ends a transfer.
  std::unordered_map<MessageIndex, double> transfer_speeds;
  std::optional<int> workers;

 private:
  void set_workers(int count) {
    check(count >= 1 && count <= max_workers, "the workers must number from 1 to {}", max_workers);
    check<Unsupported>(!activity_.trace.processes[0].is_virtual,
                       "a simulation has no workers; change its cluster instead");
    workers = count;
  }

  // Returns whether it chose any.
  bool speed_up_if(double speed, const std::function<bool(const Activity::Node&)>& is_chosen) {
    bool is_found = false;
    for (size_t place = 0; place < node_speeds.size(); ++place) {
      if (!is_chosen(activity_.nodes[place])) continue;
      node_speeds[place] *= speed;
      is_found = true;
    }
    return is_found;
  }

  // A fused node is timed as a whole, so it stands in only for a module that has no node of its own.
  bool speed_up_module(std::string_view pattern, double speed) {
    const auto matches = [&](const std::string& module) { return module_matches(pattern, module); };
    const auto is_inside = [&](const Activity::Node& node) {
      return node.record != nullptr && matches(node.record->module);
    };
    const auto has_member_inside = [&](const Activity::Node& node) {
      return node.record != nullptr &&
             std::ranges::any_of(fused_modules_in(node.record->explanation), matches);
    };
    return speed_up_if(speed, is_inside) || speed_up_if(speed, has_member_inside);
  }

  void speed_up_nodes(std::string_view kind, std::string_view name, double speed) {
    const auto is_named = [&](const Activity::Node& node) {
      const ActorRecord& actor = node.actor;
      return (kind == "node" ? actor.name : kind == "op" ? actor.op : std::to_string(actor.rank)) == name;
    };
    const bool is_found = (kind != "module" && speed_up_if(speed, is_named)) ||
                          ((kind == "module" || kind == "node") && speed_up_module(name, speed));
    check(is_found, "the trace has no {} '{}'", kind == "op" ? "operator" : kind, name);
  }

  void speed_up_links(std::string_view ends, double speed) {
    const size_t dash = ends.find('-');
    const auto a = number_in<int>(ends.substr(0, dash)), b = number_in<int>(ends.substr(dash + 1));
    check(ends.empty() || (a && b && a != b), "a link joins two ranks, as in link:0-1");
    bool is_found = false;
    for (const TracedExchange& exchange : activity_.exchanges) {
      const auto is_end = [&](const TracedExchange::Member& member) {
        return member.node->rank == a || member.node->rank == b;
      };
      if (!ends.empty() && std::ranges::count_if(exchange.members, is_end) < 2) continue;
      is_found = true;
      for (const TracedExchange::Member& member : exchange.members) {
        for (MessageIndex index : {member.arrival, member.departure})
          transfer_speeds.try_emplace(index, 1).first->second *= speed;
      }
    }
    check(is_found, "the trace has no exchange over such a link");
  }

  const Activity& activity_;
};

struct Times {
  double wall = 0, step = 0;
};

class Rerun {
 public:
  Rerun(const Activity& activity, const Scenario& scenario) : activity_(activity), scenario_(scenario) {
    std::map<int64_t, std::set<uint8_t>> threads;
    for (MessageIndex index = 0; index < activity.size(); ++index) {
      if (activity.receiver(index).role != ActorRole::dump)
        threads[pool_of(index)].insert(activity.message(index).thread);
    }
    const ProcessRecord& process = activity.trace.processes[0];
    for (const auto& [pool, seen] : threads) {
      const int recorded =
          process.threads > 0 && !process.is_virtual ? process.threads : static_cast<int>(seen.size());
      const int size = scenario.workers.value_or(std::min(recorded, max_workers));
      pools_[pool] = {replay_.add_slots(size), size};
    }
    tasks_.reserve(activity.size());
    for (MessageIndex index = 0; index < activity.size(); ++index) add(index);
  }

  Times times() const {
    const Timeline timeline = replay_.run();
    std::vector<double> begins(activity_.steps.size(), INFINITY), lengths(activity_.steps.size());
    for (MessageIndex index = 0; index < activity_.size(); ++index) {
      const int32_t step = activity_.links[index].step;
      if (step != Activity::none) begins[step] = std::min(begins[step], timeline.start[tasks_[index].first]);
    }
    for (MessageIndex index = 0; index < activity_.size(); ++index) {
      const int32_t step = activity_.links[index].step;
      if (step != Activity::none && activity_.receiver(index).role != ActorRole::dump)
        lengths[step] = std::max(lengths[step], timeline.finish[tasks_[index].second] - begins[step]);
    }
    return {timeline.length, median(std::move(lengths))};
  }

 private:
  struct Pool {
    ResourceId slots = no_resource;
    int size = 1;
  };

  // A process's threads serve all its ranks. In a simulation, each thread is a stream of one rank's device.
  int64_t pool_of(MessageIndex index) const {
    const MessageRecord& message = activity_.message(index);
    if (activity_.trace.processes[0].is_virtual) return int64_t{message.rank} << 8 | message.thread;
    return activity_.actors[activity_.links[index].receiver].process;
  }

  double transfer_speed(MessageIndex index) const {
    const auto found = scenario_.transfer_speeds.find(index);
    return found == scenario_.transfer_speeds.end() ? 1 : found->second;
  }

  double dispatch_ns(MessageIndex index) {
    const MessageRecord& message = activity_.message(index);
    int64_t& free_since =
        free_since_.try_emplace(pool_of(index) << 8 | message.thread, message.sent).first->second;
    const int64_t gap = message.started - std::max(message.sent, std::exchange(free_since, message.finished));
    return static_cast<double>(std::clamp<int64_t>(gap, 0, max_dispatch_ns));
  }

  void add(MessageIndex index) {
    const int32_t node = activity_.node_of(index);
    const double speed = node == Activity::none ? transfer_speed(index) : scenario_.node_speeds[node];
    const Pool pool = activity_.receiver(index).role == ActorRole::dump ? Pool{} : pools_.at(pool_of(index));
    const auto loop = activity_.loops.find(index);
    const int64_t serial =
        activity_.duration(index) - (loop == activity_.loops.end() ? 0 : loop->second->elapsed);
    const TaskId first =
        replay_.add_task({dispatch_ns(index) + static_cast<double>(serial) / speed, pool.slots});
    tasks_.emplace_back(first, first);
    if (loop != activity_.loops.end())
      tasks_.back().second = add_loop(first, static_cast<double>(loop->second->work) / speed, pool);

    const Activity::Link& link = activity_.links[index];
    if (link.joined != no_message) replay_.add_dependency(tasks_[link.joined].second, first);
    if (link.cause == no_message)
      return replay_.add_dependency(no_task, first,
                                    static_cast<double>(activity_.message(index).sent - activity_.begin));
    replay_.add_dependency(tasks_[link.cause].second, first,
                           static_cast<double>(activity_.lag(index)) / transfer_speed(index));
  }

  // Returns the task that follows all its pieces.
  TaskId add_loop(TaskId after, double work, Pool pool) {
    const int pieces = static_cast<int>(std::clamp<double>(work / least_piece_ns, 1, pool.size));
    const TaskId end = replay_.add_task({});
    for (int piece = 0; piece < pieces; ++piece) {
      const TaskId task = replay_.add_task({work / pieces, pool.slots});
      replay_.add_dependency(after, task);
      replay_.add_dependency(task, end);
    }
    return end;
  }

  const Activity& activity_;
  const Scenario& scenario_;
  Replay replay_;
  std::map<int64_t, Pool> pools_;
  std::unordered_map<int64_t, int64_t> free_since_;
  // By message, the first and the last of its tasks.
  std::vector<std::pair<TaskId, TaskId>> tasks_;
};

// What the replay cannot explain, such as waking a thread, is taken to stay as it was.
double calibrated_ms(int64_t measured, double replayed, double changed) {
  const auto real = static_cast<double>(measured);
  return milliseconds(replayed <= real ? changed + real - replayed : changed * real / replayed);
}

// Cores share caches, memory, power and perhaps their arithmetic units, so each is slower while others are
// busy. A trace on one number of threads cannot show by how much.
void set_range(WhatIf& prediction, std::optional<int> workers, int recorded) {
  constexpr double most_contention = 1.5, margin = 1.1;
  const double step_ms = prediction.least_step_ms = prediction.most_step_ms = prediction.predicted_step_ms;
  if (!workers || workers == recorded) return;
  const bool has_fewer = *workers < recorded;
  prediction.least_step_ms = step_ms / (has_fewer ? most_contention : margin);
  prediction.most_step_ms = step_ms * (has_fewer ? margin : most_contention);
}

}  // namespace

WhatIf predict(const Activity& activity, const std::vector<std::string>& changes) {
  Scenario scenario(activity);
  for (const std::string& change : changes)
    in_context([&] { return fmt::format("what if '{}'", change); }, [&] { scenario.apply(change); });
  const Times before = Rerun(activity, Scenario(activity)).times(), after = Rerun(activity, scenario).times();
  const int32_t typical = typical_step(activity);
  const int64_t wall = activity.end - activity.begin,
                step = typical == Activity::none ? 0 : activity.steps[typical].length();
  WhatIf prediction{fmt::format("{}", fmt::join(changes, " and ")), milliseconds(wall),
                    calibrated_ms(wall, before.wall, after.wall), milliseconds(step),
                    calibrated_ms(step, before.step, after.step)};
  if (prediction.predicted_step_ms > 0)
    prediction.speedup = prediction.step_ms / prediction.predicted_step_ms;
  set_range(prediction, scenario.workers, activity.trace.processes[0].threads);
  return prediction;
}

}  // namespace actorflow
