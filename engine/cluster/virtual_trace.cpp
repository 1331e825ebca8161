#include "engine/cluster/virtual_trace.hpp"

#include <algorithm>
#include <cmath>

#include "engine/check.hpp"
#include "engine/trace/trace.hpp"

namespace actorflow {
namespace {

constexpr int64_t max_firings = 1 << 23;

using Piece = VirtualStep::Piece;

// A node's actor, and when it finished.
struct Ending {
  double time_us = 0;
  uint32_t actor = 0;
  auto operator<=>(const Ending&) const = default;
};

int64_t nanoseconds(double us) { return std::llround(us * 1e3); }

// What one member gives to a collective.
double given_bytes(const NodeWork& node) {
  const Communication& communication = *node.communication;
  return row_of(communication.kind).gathers() ? node.bytes / static_cast<double>(communication.ranks)
                                              : node.bytes;
}

// A rank's collective actor has its first id, and its nodes the next ones.
struct TracedRank {
  const VirtualStep::SimulatedRank* rank;
  const StageWork* work;
  uint32_t first_id;
  uint64_t first_run;

  uint32_t actor(int32_t place) const { return first_id + 1 + place; }
  uint32_t plan() const { return 1 + rank->stage; }
};

// Each node gets one message, from whichever it waited for last. A wait for the host counts as its own time.
class TraceWriter {
 public:
  explicit TraceWriter(const VirtualStep& step)
      : step_(step), timeline_(step.timeline()), endings_(timeline_.start.size()) {
    trace_.processes[0].is_virtual = true;
    for (const auto& rank : step.ranks()) declare(rank);
  }

  Trace take() && {
    std::vector<std::pair<const TracedRank*, const Piece*>> pieces;
    int64_t firings = 0;
    for (const TracedRank& traced : ranks_) {
      for (const Piece& piece : traced.rank->pieces) {
        pieces.emplace_back(&traced, &piece);
        firings += piece.end - piece.first;
      }
    }
    check(firings <= max_firings, "a trace of {} firings is too long; trace a smaller batch", firings);
    std::ranges::stable_sort(pieces, {},
                             [&](const auto& entry) { return timeline_.finish[entry.second->task]; });
    for (const auto& [traced, piece] : pieces)
      endings_[piece->task] =
          piece->pass != nullptr ? add_pass(*traced, *piece) : add_single(*traced, *piece);
    return std::move(trace_);
  }

 private:
  void declare(const VirtualStep::SimulatedRank& rank) {
    const auto first_id = static_cast<uint32_t>(trace_.actors.size() + 1);
    const TracedRank traced{&rank, &step_.work().of(rank.stage), first_id,
                            1 + ranks_.size() * step_.work().micro_batches()};
    ranks_.push_back(traced);
    trace_.actors[first_id] = {
        .id = first_id, .role = ActorRole::collective, .name = "links", .rank = rank.rank};
    describe(traced);
    for (int32_t place = 0; const NodeWork& node : traced.work->nodes) {
      const uint32_t id = traced.actor(place++);
      trace_.actors[id] = {.id = id,
                           .role = ActorRole::node,
                           .name = node.name,
                           .op = node.op,
                           .rank = rank.rank,
                           .plan = traced.plan(),
                           .node = place - 1};
      if (!node.communication) continue;
      const bool is_shared = joins_copies(node.communication->group);
      trace_.labels[id] = fmt::format("{} {}/{}", is_shared ? "stage" : "rank",
                                      is_shared ? rank.stage : rank.rank, node.name);
    }
  }

  // A stage's ranks share a plan. The label of their work is the id of an actor that has no other.
  void describe(const TracedRank& traced) {
    if (!work_labels_.emplace(traced.plan(), traced.first_id).second) return;
    PlanRecord& plan = trace_.plans[traced.plan()] = {traced.plan()};
    WorkRecord& work = trace_.work[traced.first_id] = {traced.first_id};
    const int32_t first_backward = traced.work->pass_starts[traced.work->passes() / 2];
    for (const NodeWork& node : traced.work->nodes) {
      const auto place = std::ssize(plan.nodes);
      plan.nodes.push_back({.provider = node.communication ? "collective" : "simulated",
                            .kernel = "simulated",
                            .module = node.module,
                            .phase = place < first_backward                ? "forward"
                                     : place < traced.work->first_update() ? "backward"
                                                                           : "update"});
      work.operations.push_back(std::llround(node.operations()));
      work.bytes.push_back(std::llround(node.bytes));
    }
  }

  // Past the tasks at which ranks only meet.
  Ending cause_of(TaskId task) const {
    do task = timeline_.cause[task];
    while (task != no_task && endings_[task].actor == 0);
    return task == no_task ? Ending() : endings_[task];
  }

  Ending add_single(const TracedRank& traced, const Piece& piece) {
    return fire(traced, piece.micro_batch, piece.first, cause_of(piece.task), timeline_.finish[piece.task]);
  }

  // Sharing the device may have stretched the piece.
  Ending add_pass(const TracedRank& traced, const Piece& piece) {
    const double start = timeline_.start[piece.task], length = piece.part.finish - piece.part.start;
    const double stretch = length > 0 ? (timeline_.finish[piece.task] - start) / length : 1;
    Ending on_device{start, cause_of(piece.task).actor}, on_links = on_device;
    const auto on_clock = [&](double in_pass) { return start + stretch * (in_pass - piece.part.start); };
    std::vector<Ending> own;
    for (int32_t place = piece.first; place < piece.end; ++place) {
      const NodeWork& node = traced.work->nodes[place];
      Ending cause = node.communication ? std::max(on_device, on_links) : on_device;
      for (int32_t need : node.needs)
        cause = need < piece.first ? cause : std::max(cause, own[need - piece.first]);
      const int32_t index = place - piece.pass->first;
      const bool is_send = node.communication && node.communication->kind == CollectiveKind::transfer;
      const double stall = std::min(stretch * piece.pass->stalls[index],
                                    on_clock(piece.pass->nodes[index].start) - cause.time_us);
      own.push_back(is_send ? cause
                            : fire(traced, piece.micro_batch, place, cause,
                                   on_clock(piece.pass->nodes[index].finish), stall));
      if (is_send) continue;
      Ending& latest = node.communication || node.is_aside ? on_links : on_device;
      if (own.back().time_us >= latest.time_us) latest = own.back();
    }
    return std::max(on_device, on_links);
  }

  // For `stall_us` its message waits, as for a thread.
  Ending fire(const TracedRank& traced, int32_t micro_batch, int32_t place, Ending cause, double finish_us,
              double stall_us = 0) {
    const NodeWork& node = traced.work->nodes[place];
    const uint32_t actor = traced.actor(place);
    const int64_t sent = nanoseconds(cause.time_us), start = sent + nanoseconds(std::max(stall_us, 0.0)),
                  finish = std::max(start, nanoseconds(finish_us));
    const auto send = [&](MessageKind kind, uint32_t from, uint32_t to, int64_t started, int64_t finished) {
      trace_.messages.push_back({.sent = kind == MessageKind::data ? sent : started,
                                 .started = started,
                                 .finished = finished,
                                 .bytes = kind == MessageKind::exchange ? std::llround(given_bytes(node)) : 0,
                                 .run = traced.first_run + micro_batch,
                                 .sender = from,
                                 .receiver = to,
                                 .label = kind == MessageKind::exchange ? actor
                                          : kind == MessageKind::data   ? work_labels_.at(traced.plan())
                                                                        : 0,
                                 .rank = static_cast<uint16_t>(traced.rank->rank),
                                 .kind = kind,
                                 .thread = static_cast<uint8_t>(node.communication ? 1 : 0)});
    };
    send(MessageKind::data, cause.actor, actor, start, node.communication ? start : finish);
    if (node.communication) {
      send(MessageKind::exchange, actor, traced.first_id, start, start);
      send(MessageKind::resume, traced.first_id, actor, finish, finish);
    }
    return {std::max(cause.time_us, finish_us), actor};
  }

  const VirtualStep& step_;
  const Timeline& timeline_;
  Trace trace_;
  std::vector<TracedRank> ranks_;
  // By plan.
  std::map<uint32_t, uint32_t> work_labels_;
  // By task.
  std::vector<Ending> endings_;
};

}  // namespace

void write_virtual_trace(const std::filesystem::path& path, const VirtualStep& step) {
  write_trace(path, TraceWriter(step).take());
}

}  // namespace actorflow
