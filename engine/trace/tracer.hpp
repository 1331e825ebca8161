#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "engine/threads/clock.hpp"
#include "engine/trace/records.hpp"

namespace actorflow {

class ChunkWriter;
class InputFiles;

/// Streams records to a trace file. Each thread fills a ring of its own, and a thread of the tracer's empties
/// them all many times a second, so memory is bounded and a killed process loses little. Thread-safe.
class Tracer {
 public:
  Tracer();
  ~Tracer();

  /// Ends any trace in progress and begins another, of the given global steps. Under MPI, each rank but the
  /// first writes to its `rank_file`.
  ///
  /// A job that fails before it starts must not cost an earlier trace. So one that is in the file stays until
  /// a run begins, until `stop`, or, once a graph is planned, until `flush` or the tracer's orderly end.
  void start(const std::filesystem::path& path, int threads, const std::string& steps = "all");
  /// Both fail if any write to the file did.
  void flush();
  void stop();

  /// Keeps this trace and later ones off these files. Fails, and gives the trace up, if it is aimed at one.
  void protect(const InputFiles& inputs);

  /// Differs for each trace, and is 0 while there is none.
  uint32_t epoch() const { return epoch_.load(std::memory_order_relaxed); }

  /// The time of a message record. The processor's counter is several times cheaper than the system's clock,
  /// and the file says how the two relate.
  int64_t ticks() const {
#ifdef __x86_64__
    if (trusts_counter_) return static_cast<int64_t>(__builtin_ia32_rdtsc());
#endif
    return now_ns();
  }

  /// The time for a message that is being sent, or 0 if it is not to be recorded.
  int64_t stamp(MessageKind kind, uint64_t run, uint64_t step) {
    if (epoch() == 0) return 0;
    return takes_all_steps_.load(std::memory_order_relaxed) || selects(kind, run, step) ? ticks() : 0;
  }

  /// Drops a message whose handler began in another epoch.
  void record(const MessageRecord& message, uint32_t epoch);
  /// These take times on the monotonic clock, and do nothing while there is no trace.
  void record(SpanRecord span);
  void record(CounterRecord counter);
  void record(std::span<const DeviceRecord> firings);

  /// Each actor says who it is once per epoch.
  void declare(const ActorRecord& actor);
  uint32_t label(std::string_view text);
  /// The same for a text that is not worth remembering.
  uint32_t fresh_label(std::string_view text);
  /// Has the tracer's own thread work out some records, so that no run waits for them. It must not throw.
  void defer(std::function<void(ChunkWriter&)> describe);

 private:
  struct State;

  bool selects(MessageKind kind, uint64_t run, uint64_t step);

  std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> takes_all_steps_ = true;
  bool trusts_counter_;
  std::unique_ptr<State> state_;
};

/// Records its own lifetime as something that the calling program did for a step.
class TraceSpan {
 public:
  static constexpr std::string_view data_loading = "data loading", checkpoint = "checkpoint",
                                    evaluation = "evaluation";

  /// The name must outlive it.
  TraceSpan(Tracer& tracer, std::string_view name, uint64_t step)
      : tracer_(tracer), name_(name), step_(step), started_(tracer.epoch() != 0 ? now_ns() : 0) {}
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (started_ != 0) tracer_.record(SpanRecord{std::string(name_), started_, now_ns(), step_});
  }

 private:
  Tracer& tracer_;
  std::string_view name_;
  uint64_t step_;
  int64_t started_;
};

}  // namespace actorflow
