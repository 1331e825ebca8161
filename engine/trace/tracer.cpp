#include "engine/trace/tracer.hpp"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>

#include "engine/check.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/inputs.hpp"
#include "engine/files/notes.hpp"
#include "engine/files/output.hpp"
#include "engine/options/dump_options.hpp"
#include "engine/threads/limits.hpp"
#include "engine/threads/loop_meter.hpp"
#include "engine/trace/chunks.hpp"
#include "engine/trace/process.hpp"
#include "engine/trace/ring.hpp"

namespace actorflow {
namespace {

// What a killed process may lose, and how often memory is sampled.
constexpr std::chrono::milliseconds write_period(25);

std::atomic<uint32_t> last_epoch = 0;

// A thread may lose its processor between the two clocks, so this keeps the tightest of a few tries.
ClockRecord read_clocks(const Tracer& tracer) {
  ClockRecord best;
  int64_t tightest = INT64_MAX;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const int64_t before = tracer.ticks(), nanoseconds = now_ns(), width = tracer.ticks() - before;
    if (width >= tightest) continue;
    tightest = width;
    best = {before + width / 2, nanoseconds};
  }
  return best;
}

}  // namespace

// The mutexes are taken in the order in which they are declared.
struct Tracer::State {
  explicit State(Tracer& tracer) : tracer(tracer) {}

  Ring& own_ring(uint32_t epoch) {
    thread_local std::pair<uint32_t, Ring*> cached;
    auto& [cached_epoch, ring] = cached;
    if (cached_epoch == epoch) return *ring;
    const std::lock_guard lock(file_mutex);
    ring = &rings.try_emplace(std::this_thread::get_id(), static_cast<uint8_t>(rings.size())).first->second;
    cached_epoch = epoch;
    return *ring;
  }

  void note(const auto&... chunk) {
    const std::lock_guard lock(notes_mutex);
    if (tracer.epoch() != 0) notes.add(chunk...);
  }

  bool contains(uint64_t step) {
    const std::shared_lock lock(steps_mutex);
    return steps.contains(step);
  }

  // These need `file_mutex`, down to `drain`.
  void attempt(const auto& action) {
    try {
      if (file && !failure) action();
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }

  void write(std::span<const std::byte> bytes) {
    attempt([&] { file->write(bytes); });
  }

  void publish() {
    attempt([&] { file->publish(); });
    is_published = true;
  }

  void write_messages(std::span<const MessageRecord> records) {
    write_chunk(ChunkHeader::messages, std::as_bytes(records));
    const auto has = [&](MessageKind kind) {
      return std::ranges::count(records, kind, &MessageRecord::kind) > 0;
    };
    if (is_published) return;
    has_plan |= has(MessageKind::agreed);
    if (has(MessageKind::start)) publish();
  }

  void write_chunk(ChunkHeader::Type type, std::span<const std::byte> payload = {}) {
    const ChunkHeader header{type, static_cast<uint32_t>(payload.size())};
    write(std::as_bytes(std::span(&header, 1)));
    write(payload);
    is_whole = type == ChunkHeader::whole;
  }

  // Notes the rings' ends first, so that every name precedes its uses in the file.
  void drain(bool samples_memory) {
    const std::lock_guard lock(file_mutex);
    std::vector<std::pair<Ring*, uint64_t>> ends;
    for (auto& [thread, ring] : rings) {
      if (!ring.is_empty()) ends.emplace_back(&ring, ring.pushed());
    }
    ChunkWriter chunks = take(notes);
    if (ends.empty() && chunks.bytes.empty()) return;
    chunks.add(read_clocks(tracer));
    if (samples_memory) chunks.add(CounterRecord{"memory", now_ns(), resident_bytes(), rank});
    write(chunks.bytes);
    is_whole = false;
    for (const auto& [ring, end] : ends) ring->take(end, [&](auto records) { write_messages(records); });
  }

  template <class Queue>
  Queue take(Queue& queue) {
    const std::lock_guard lock(notes_mutex);
    return std::exchange(queue, {});
  }

  void catch_up() {
    const std::lock_guard lock(deferred_mutex);
    for (const auto& describe : take(deferred)) {
      ChunkWriter chunks;
      describe(chunks);
      const std::lock_guard lock(file_mutex);
      write(chunks.bytes);
      is_whole = false;
    }
    drain(true);
  }

  void keep_writing(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::unique_lock lock(notes_mutex);
      alarm.wait_for(lock, stop, write_period, [] { return false; });
      lock.unlock();
      catch_up();
    }
  }

  enum class Ending : uint8_t { asked_for, orderly, by_error };

  void end(Ending ending) {
    tracer.epoch_ = 0;
    writer = {};
    metering.reset();
    catch_up();
    const std::lock_guard lock(file_mutex);
    if (!is_whole) write_chunk(ChunkHeader::whole);
    if (ending == Ending::asked_for || (ending == Ending::orderly && has_plan)) publish();
    file.reset();
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  }

  Tracer& tracer;

  std::mutex switch_mutex;
  InputFiles inputs;
  // Absolute, since the program may change its folder.
  std::filesystem::path path;

  std::mutex deferred_mutex;

  std::mutex file_mutex;
  std::map<std::thread::id, Ring> rings;
  std::unique_ptr<OutputFile> file;
  bool is_whole = false, is_published = false, has_plan = false;
  // Nothing is written after it, so that the file stays readable.
  std::exception_ptr failure;

  std::mutex notes_mutex;
  ChunkWriter notes;
  std::vector<std::function<void(ChunkWriter&)>> deferred;
  std::map<std::string, uint32_t, std::less<>> labels;
  uint32_t last_label = 0;
  std::condition_variable_any alarm;

  std::shared_mutex steps_mutex;
  Iterations steps;
  std::atomic<bool> is_among_steps = false;
  std::atomic<int> rank = 0;

  std::optional<LoopMetering> metering;
  std::jthread writer;
};

Tracer::Tracer() : trusts_counter_(is_counter_steady()), state_(std::make_unique<State>(*this)) {}

Tracer::~Tracer() {
  try {
    state_->end(std::uncaught_exceptions() > 0 ? State::Ending::by_error : State::Ending::orderly);
  } catch (const Error& error) {
    print_note(fmt::format("actorflow: {}", error.what()));
  }
}

void Tracer::start(const std::filesystem::path& path, int threads, const std::string& steps) {
  State& state = *state_;
  Iterations selected =
      in_context([] { return "the steps to trace"; }, [&] { return Iterations::parse(steps); });
  const std::lock_guard switching(state.switch_mutex);
  const ProcessRecord process = describe_process(threads);
  const std::filesystem::path own_path = rank_file(path, process.rank);
  state.inputs.protect_from(own_path);
  state.end(State::Ending::asked_for);

  check_threads_can_start(1);
  ChunkWriter head;
  head.add_file_header();
  head.add(process);
  head.add(read_clocks(*this));
  // A trace is opened first, and may belong in an output folder that is still to be made.
  if (own_path.has_parent_path()) make_folder(own_path.parent_path());
  auto file = std::make_unique<OutputFile>(own_path, OutputKind::trace);
  file->write(head.bytes);
  if (!file->replaces_data()) file->publish();
  state.path = std::filesystem::absolute(own_path);

  const std::scoped_lock lock(state.file_mutex, state.notes_mutex, state.steps_mutex);
  state.is_published = !file->replaces_data();
  state.file = std::move(file);
  state.is_whole = state.has_plan = false;
  state.labels.clear();
  state.rank = process.rank;
  state.is_among_steps = selected.contains(0);
  state.steps = std::move(selected);
  takes_all_steps_ = steps == "all";
  state.metering.emplace();
  epoch_ = ++last_epoch;
  state.writer = std::jthread([&state](const std::stop_token& stop) { state.keep_writing(stop); });
}

void Tracer::flush() {
  state_->catch_up();
  const std::lock_guard lock(state_->file_mutex);
  if (!state_->is_whole) state_->write_chunk(ChunkHeader::whole);
  if (state_->has_plan) state_->publish();
  if (state_->failure) std::rethrow_exception(state_->failure);
}

void Tracer::stop() {
  const std::lock_guard switching(state_->switch_mutex);
  state_->end(State::Ending::asked_for);
}

void Tracer::protect(const InputFiles& inputs) {
  const std::lock_guard switching(state_->switch_mutex);
  state_->inputs.add(inputs);
  try {
    if (epoch() != 0) inputs.protect_from(state_->path);
  } catch (const Error&) {
    state_->end(State::Ending::by_error);
    throw;
  }
}

bool Tracer::selects(MessageKind kind, uint64_t run, uint64_t step) {
  // The program's own exchanges come once a step, and a watchdog's calls for as long as the job lives.
  if (run == 0)
    return kind == MessageKind::exchange || kind == MessageKind::flush ? state_->is_among_steps.load() : true;
  const bool is_selected = state_->contains(step);
  if (kind == MessageKind::start) state_->is_among_steps = is_selected;
  return is_selected;
}

void Tracer::record(const MessageRecord& message, uint32_t epoch) {
  if (epoch == 0 || epoch != this->epoch()) return;
  if (message.kind == MessageKind::submit && !takes_all_steps_) {
    // One that had to queue has no step, and goes with the runs around it.
    if (message.run == 0 ? !state_->is_among_steps : !state_->contains(message.step)) return;
  }
  if (const LoopTimes times = take_loop_times(); times.elapsed != 0) {
    const LoopRecord loop{times.middle, times.elapsed, times.work, message.receiver};
    state_->note(ChunkHeader::loops, std::as_bytes(std::span(&loop, 1)));
  }
  if (!state_->own_ring(epoch).push(message)) state_->drain(false);
}

void Tracer::record(SpanRecord span) {
  span.rank = state_->rank;
  if (state_->contains(span.step)) state_->note(span);
}

void Tracer::record(CounterRecord counter) {
  counter.rank = state_->rank;
  state_->note(counter);
}

void Tracer::record(std::span<const DeviceRecord> firings) {
  state_->note(ChunkHeader::device_times, std::as_bytes(firings));
}

void Tracer::declare(const ActorRecord& actor) { state_->note(actor); }

uint32_t Tracer::label(std::string_view text) {
  const std::lock_guard lock(state_->notes_mutex);
  if (const auto found = state_->labels.find(text); found != state_->labels.end()) return found->second;
  state_->notes.add(LabelRecord{++state_->last_label, std::string(text)});
  return state_->labels[std::string(text)] = state_->last_label;
}

uint32_t Tracer::fresh_label(std::string_view text) {
  const std::lock_guard lock(state_->notes_mutex);
  state_->notes.add(LabelRecord{++state_->last_label, std::string(text)});
  return state_->last_label;
}

void Tracer::defer(std::function<void(ChunkWriter&)> describe) {
  const std::lock_guard lock(state_->notes_mutex);
  if (epoch() != 0) state_->deferred.push_back(std::move(describe));
}

}  // namespace actorflow
