#include "engine/trace/trace.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/files/output.hpp"
#include "engine/trace/chunks.hpp"

namespace actorflow {
namespace {

template <class T>
T read_one(File& file) {
  T value{};
  file.read(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// Reads as many whole records as there are in `present` bytes.
template <class Record>
void read_array(File& file, const ChunkHeader& header, int64_t present, std::vector<Record>& records) {
  check(header.bytes % sizeof(Record) == 0, "a chunk ends inside a record");
  const size_t before = records.size();
  records.resize(before + present / sizeof(Record));
  file.read(std::as_writable_bytes(std::span(records).subspan(before)));
}

// A chunk is one thread's, and overlaps only the last few before it. So this takes linear time in all.
void merge_tail(std::vector<MessageRecord>& messages, size_t sorted) {
  const auto tail = messages.begin() + static_cast<ptrdiff_t>(sorted);
  if (tail == messages.end()) return;
  if (!std::ranges::is_sorted(tail, messages.end(), {}, &MessageRecord::started))
    std::ranges::stable_sort(tail, messages.end(), {}, &MessageRecord::started);
  const auto overlap =
      std::ranges::upper_bound(messages.begin(), tail, tail->started, {}, &MessageRecord::started);
  std::ranges::inplace_merge(overlap, tail, messages.end(), {}, &MessageRecord::started);
}

// Times and sizes up to this leave room for their sums and differences.
void check_range(std::initializer_list<int64_t> numbers) {
  constexpr int64_t limit = int64_t{1} << 61;
  for (int64_t number : numbers) check(number > -limit && number < limit, "a number is out of range");
}

// Interpolates between the readings of the two clocks.
class TickConverter {
 public:
  explicit TickConverter(std::span<const ClockRecord> readings) : readings_(readings) {
    for (const ClockRecord& reading : readings) check_range({reading.ticks, reading.nanoseconds});
    check(std::ranges::is_sorted(readings, {}, &ClockRecord::ticks) &&
              std::ranges::is_sorted(readings, {}, &ClockRecord::nanoseconds),
          "its clock runs backwards");
  }

  int64_t operator()(int64_t ticks) {
    if (readings_.empty()) return ticks;
    if (ticks < from_ || ticks >= to_) seek(ticks);
    return base_.nanoseconds + static_cast<int64_t>(static_cast<double>(ticks - base_.ticks) * rate_);
  }

 private:
  void seek(int64_t ticks) {
    const auto next = std::ranges::upper_bound(readings_, ticks, {}, &ClockRecord::ticks);
    const bool is_before = next == readings_.begin(), is_after = next == readings_.end();
    base_ = is_before ? *next : next[-1];
    from_ = is_before ? INT64_MIN : base_.ticks;
    to_ = is_after ? INT64_MAX : next->ticks;
    rate_ = is_before || is_after ? rate(readings_.front(), readings_.back()) : rate(base_, *next);
  }

  // No counter is slower than a tick in two nanoseconds.
  static double rate(const ClockRecord& first, const ClockRecord& last) {
    return std::min(2.0, static_cast<double>(last.nanoseconds - first.nanoseconds) /
                             static_cast<double>(std::max<int64_t>(last.ticks - first.ticks, 1)));
  }

  std::span<const ClockRecord> readings_;
  ClockRecord base_;
  int64_t from_ = 0, to_ = 0;
  double rate_ = 1;
};

void settle_times(Trace& trace, std::span<const ClockRecord> readings) {
  TickConverter nanoseconds(readings);
  for (MessageRecord& message : trace.messages) {
    check_range({message.sent, message.started, message.finished, message.bytes});
    // A processor may read its counter a little out of order.
    message.started = nanoseconds(message.started);
    message.sent = std::min(nanoseconds(message.sent), message.started);
    message.finished = std::max(nanoseconds(message.finished), message.started);
    check_range({message.sent, message.finished});
  }
  for (const SpanRecord& span : trace.spans) check_range({span.started, span.finished});
  for (const CounterRecord& counter : trace.counters) check_range({counter.time});
  for (const DeviceRecord& firing : trace.device_times) check_range({firing.started, firing.finished});
  for (const LoopRecord& loop : trace.loops) check_range({loop.time, loop.elapsed, loop.work});
  for (const ProcessRecord& process : trace.processes) check_range({process.clock_offset});
}

Trace read_chunks(File& file, int64_t left, uint32_t version) {
  constexpr int64_t header_bytes = sizeof(ChunkHeader);
  Trace trace{.processes = {}};
  trace.messages.reserve(left / sizeof(MessageRecord));
  std::vector<ClockRecord> readings;
  ChunkHeader header{};
  while (left >= header_bytes) {
    header = read_one<ChunkHeader>(file);
    const int64_t present = std::min<int64_t>(header.bytes, left - header_bytes);
    left -= header_bytes + header.bytes;
    check(header.type <= ChunkHeader::whole, "it has a chunk of unknown type {}", uint32_t{header.type});
    if (header.type == ChunkHeader::messages) {
      const size_t before = trace.messages.size();
      read_array(file, header, present, trace.messages);
      merge_tail(trace.messages, before);
    } else if (header.type == ChunkHeader::device_times) {
      read_array(file, header, present, trace.device_times);
    } else if (header.type == ChunkHeader::loops) {
      read_array(file, header, present, trace.loops);
    } else if (header.type == ChunkHeader::whole) {
      check(header.bytes == 0, "a chunk that should be empty is not");
    } else if (left >= 0) {
      decode_chunk(header.type, file.read_text(present), trace, readings);
    }
  }
  trace.is_truncated = left != 0 || (version > 1 && header.type != ChunkHeader::whole);
  if (trace.processes.empty()) trace.processes.emplace_back();
  settle_times(trace, readings);
  return trace;
}

template <class Record>
void write_array(OutputFile& file, ChunkHeader::Type type, std::span<const Record> records) {
  constexpr size_t per_chunk = 1 << 24;
  for (size_t first = 0; first < records.size(); first += per_chunk) {
    const auto payload = std::as_bytes(records.subspan(first, std::min(per_chunk, records.size() - first)));
    const ChunkHeader header{type, static_cast<uint32_t>(payload.size())};
    file.write(std::as_bytes(std::span(&header, 1)));
    file.write(payload);
  }
}

}  // namespace

std::string_view Trace::label(uint32_t id) const {
  const auto found = labels.find(id);
  return found == labels.end() ? std::string_view() : found->second;
}

Trace read_trace(const std::filesystem::path& path) {
  File file = File::open(path);
  const int64_t left = file.size() - std::ssize(trace_magic) - int64_t{sizeof trace_version};
  check(left >= 0 && file.read_text(std::ssize(trace_magic)) == trace_magic, "'{}' is not an actorflow trace",
        path.string());
  const auto version = read_one<uint32_t>(file);
  check(version >= 1 && version <= trace_version,
        "'{}' is a trace of version {}, and this actorflow reads versions 1 to {}", path.string(), version,
        trace_version);
  Trace trace = in_context([&] { return fmt::format("'{}' is damaged", path.string()); },
                           [&] { return read_chunks(file, left, version); });
  trace.files.add(path);
  return trace;
}

void write_trace(const std::filesystem::path& path, const Trace& trace) {
  ChunkWriter head, tail;
  head.add_file_header();
  for (const ProcessRecord& process : trace.processes) head.add(process);
  for (const auto& [id, actor] : trace.actors) head.add(actor);
  for (const auto& [id, text] : trace.labels) head.add(LabelRecord{id, text});
  for (const auto& [id, plan] : trace.plans) head.add(plan);
  for (const auto& [label, work] : trace.work) head.add(work);
  for (const SpanRecord& span : trace.spans) head.add(span);
  for (const CounterRecord& counter : trace.counters) head.add(counter);
  if (!trace.is_truncated) tail.add(ChunkHeader::whole);

  OutputFile file(path, OutputKind::trace);
  file.write(head.bytes);
  write_array(file, ChunkHeader::device_times, std::span(trace.device_times));
  write_array(file, ChunkHeader::loops, std::span(trace.loops));
  write_array(file, ChunkHeader::messages, std::span(trace.messages));
  file.write(tail.bytes);
  file.publish();
}

std::filesystem::path rank_file(const std::filesystem::path& path, int rank) {
  return rank == 0 ? path : std::filesystem::path(fmt::format("{}.rank{}", path.string(), rank));
}

}  // namespace actorflow
