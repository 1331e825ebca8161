#include "engine/trace/chunks.hpp"

#include <nlohmann/json.hpp>
#include <tuple>

#include "engine/check.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::json;

// The fields of each record, in the order of the file. New ones go at the end.
template <class Given, class Record = std::remove_const_t<Given>>
auto fields_of(Given& r) {
  if constexpr (std::is_same_v<Record, ActorRecord>) {
    return std::tie(r.id, r.role, r.graph, r.lane, r.name, r.op, r.rank, r.plan, r.node);
  } else if constexpr (std::is_same_v<Record, LabelRecord>) {
    return std::tie(r.id, r.text);
  } else if constexpr (std::is_same_v<Record, ProcessRecord>) {
    return std::tie(r.threads, r.is_virtual, r.rank, r.world, r.job, r.clock, r.clock_offset);
  } else if constexpr (std::is_same_v<Record, ClockRecord>) {
    return std::tie(r.ticks, r.nanoseconds);
  } else if constexpr (std::is_same_v<Record, OfferRecord>) {
    return std::tie(r.kernel, r.provider, r.forms, r.cost, r.is_chosen, r.rejection);
  } else if constexpr (std::is_same_v<Record, NodeRecord>) {
    return std::tie(r.provider, r.kernel, r.is_conversion, r.offers, r.explanation, r.module, r.phase);
  } else if constexpr (std::is_same_v<Record, TensorRecord>) {
    return std::tie(r.name, r.producer, r.readers);
  } else if constexpr (std::is_same_v<Record, PlanRecord>) {
    return std::tie(r.id, r.nodes, r.tensors);
  } else if constexpr (std::is_same_v<Record, WorkRecord>) {
    return std::tie(r.label, r.operations, r.bytes, r.tensor_bytes);
  } else if constexpr (std::is_same_v<Record, SpanRecord>) {
    return std::tie(r.name, r.started, r.finished, r.step, r.rank);
  } else {
    return std::tie(r.name, r.time, r.value, r.rank);
  }
}

template <class T>
concept Plain = std::is_scalar_v<T> || std::is_same_v<T, std::string>;

template <class T>
Json encode(const T& value) {
  if constexpr (Plain<T>) {
    return value;
  } else if constexpr (std::ranges::range<T>) {
    Json list = Json::array();
    for (const auto& element : value) list.push_back(encode(element));
    return list;
  } else {
    return std::apply([](const auto&... field) { return Json::array({encode(field)...}); }, fields_of(value));
  }
}

// Fields that an older file lacks keep their defaults.
template <class T>
void decode(const Json& json, T& value) {
  check(Plain<T> || json.is_array(), "a record is not an array");
  if constexpr (Plain<T>) {
    json.get_to(value);
  } else if constexpr (std::ranges::range<T>) {
    for (const Json& element : json) decode(element, value.emplace_back());
  } else {
    size_t next = 0;
    std::apply([&](auto&... field) { ((next < json.size() ? decode(json[next++], field) : void()), ...); },
               fields_of(value));
  }
}

template <class Record>
Record decoded(const Json& json) {
  Record record;
  decode(json, record);
  return record;
}

template <class Record>
void file_under(uint32_t Record::* key, std::map<uint32_t, Record>& table, const Json& json) {
  auto record = decoded<Record>(json);
  const uint32_t id = record.*key;
  table[id] = std::move(record);
}

// The library's parser recurses once for each level of nesting, so a damaged chunk could overflow the stack.
Json unpack(const std::string& payload) {
  using Builder =
      nlohmann::detail::json_sax_dom_parser<Json, decltype(nlohmann::detail::input_adapter(payload))>;
  struct ShallowBuilder : Builder {
    using Builder::Builder;
    // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the parser is a template over its builder
    bool start_array(size_t size) { return ++depth < 8 && Builder::start_array(size); }
    bool end_array() { return --depth >= 0 && Builder::end_array(); }
    static bool start_object(size_t /*size*/) { return false; }
    // NOLINTEND(bugprone-derived-method-shadowing-base-method)
    int depth = 0;
  };
  Json json;
  ShallowBuilder builder(json);
  check(Json::sax_parse(payload, &builder, Json::input_format_t::msgpack), "a record is malformed");
  return json;
}

void add_packed(ChunkWriter& writer, ChunkHeader::Type type, const Json& fields) {
  const auto packed = Json::to_msgpack(fields);
  writer.add(type, std::as_bytes(std::span(packed)));
}

void append(std::vector<std::byte>& bytes, std::span<const std::byte> more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

}  // namespace

void ChunkWriter::add_file_header() {
  append(bytes, std::as_bytes(std::span(trace_magic)));
  append(bytes, std::as_bytes(std::span(&trace_version, 1)));
}

void ChunkWriter::add(ChunkHeader::Type type, std::span<const std::byte> payload) {
  const ChunkHeader header{type, static_cast<uint32_t>(payload.size())};
  append(bytes, std::as_bytes(std::span(&header, 1)));
  append(bytes, payload);
}

void ChunkWriter::add(const ActorRecord& actor) { add_packed(*this, ChunkHeader::actor, encode(actor)); }
void ChunkWriter::add(const LabelRecord& label) { add_packed(*this, ChunkHeader::label, encode(label)); }
void ChunkWriter::add(const ProcessRecord& process) {
  add_packed(*this, ChunkHeader::process, encode(process));
}
void ChunkWriter::add(const ClockRecord& clock) { add_packed(*this, ChunkHeader::clock, encode(clock)); }
void ChunkWriter::add(const PlanRecord& plan) { add_packed(*this, ChunkHeader::plan, encode(plan)); }
void ChunkWriter::add(const WorkRecord& work) { add_packed(*this, ChunkHeader::work, encode(work)); }
void ChunkWriter::add(const SpanRecord& span) { add_packed(*this, ChunkHeader::span, encode(span)); }
void ChunkWriter::add(const CounterRecord& counter) {
  add_packed(*this, ChunkHeader::counter, encode(counter));
}

void decode_chunk(ChunkHeader::Type type, const std::string& payload, Trace& trace,
                  std::vector<ClockRecord>& readings) {
  const Json json = unpack(payload);
  switch (type) {
    case ChunkHeader::actor:
      return file_under(&ActorRecord::id, trace.actors, json);
    case ChunkHeader::plan:
      return file_under(&PlanRecord::id, trace.plans, json);
    case ChunkHeader::work:
      return file_under(&WorkRecord::label, trace.work, json);
    case ChunkHeader::process:
      return trace.processes.push_back(decoded<ProcessRecord>(json));
    case ChunkHeader::clock:
      return readings.push_back(decoded<ClockRecord>(json));
    case ChunkHeader::span:
      return trace.spans.push_back(decoded<SpanRecord>(json));
    case ChunkHeader::counter:
      return trace.counters.push_back(decoded<CounterRecord>(json));
    default: {
      auto [id, text] = decoded<LabelRecord>(json);
      trace.labels[id] = std::move(text);
    }
  }
}

}  // namespace actorflow
