#include "engine/dump/manifest.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/named.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::ordered_json;
using Numbers = std::vector<int64_t>;
using Texts = std::vector<std::string>;

constexpr auto source_names =
    std::to_array<std::string_view>({"computed", "input", "constant", "variable", "conversion"});

constexpr auto phase_names = std::to_array<std::string_view>({"forward", "backward", "update"});
constexpr auto share_names = std::to_array<std::string_view>({"same", "rows", "summands", "pieces"});
constexpr auto sharding_names =
    std::to_array<std::string_view>({"replicated", "fanned_out", "split", "partial"});

// The second adds what it takes to put a training job's tensors together.
constexpr int inference_version = 1, training_version = 2;

// Calls `visit(key, field)` for each of the fields, so that one list serves writing and reading.
void for_each_field(auto& statistics, const auto& visit) {
  visit("count", statistics.count);
  visit("min", statistics.min);
  visit("max", statistics.max);
  visit("sum", statistics.sum);
  visit("squares", statistics.squares);
  visit("negatives", statistics.negatives);
  visit("positives", statistics.positives);
  visit("nans", statistics.nans);
  visit("negative_infinities", statistics.negative_infinities);
  visit("positive_infinities", statistics.positive_infinities);
}

Json layout_json(const Layout& layout, const Shape& shape) {
  Json order = Json::array(), blocks = Json::array();
  for (const Layout::StoredAxis& axis : layout.stored_axes(shape)) {
    if (order.size() < shape.size()) {
      order.push_back(axis.axis);
    } else {
      blocks.push_back({axis.axis, axis.extent});
    }
  }
  return {{"order", order}, {"blocks", blocks}};
}

Layout read_layout(const Json& json) {
  std::vector<Layout::Block> blocks;
  for (const Json& block : json.at("blocks")) blocks.push_back({block.at(0), block.at(1)});
  return Layout(json.at("order").get<std::vector<int>>(), blocks);
}

DType read_dtype(const std::string& name) {
  const auto dtype = dtype_named(name);
  check(dtype.has_value(), "'{}' is not a dtype", name);
  return *dtype;
}

Json share_json(const Share& share) {
  Json json{{"data", share_names[share.kind]}, {"tensor", sharding_names[share.sharding.kind]}};
  if (share.kind == Share::rows) json.update({{"batch_axis", share.axis}, {"turn", share.interleave}});
  if (share.kind == Share::pieces) json["shape"] = share.shape;
  if (share.experts > 1) json["experts"] = share.experts;
  if (share.context != Sharding{})
    json.update({{"context", sharding_names[share.context.kind]},
                 {"context_axis", share.context.axis},
                 {"context_runs", share.context.runs}});
  if (share.sharding.kind == Sharding::split)
    json.update({{"split_axis", share.sharding.axis}, {"split_runs", share.sharding.runs}});
  return json;
}

Share read_share(const Json& json) {
  return {enum_named<Share::Kind>("the share", share_names, json.at("data").get<std::string>()),
          json.value("batch_axis", size_t{0}),
          json.value("turn", int64_t{0}),
          json.value("shape", Numbers{}),
          {enum_named<Sharding::Kind>("the sharding", sharding_names, json.at("tensor").get<std::string>()),
           json.value("split_axis", uint8_t{0}), json.value("split_runs", uint16_t{1})},
          {enum_named<Sharding::Kind>("the sharding", sharding_names,
                                      json.value("context", std::string(sharding_names[0]))),
           json.value("context_axis", uint8_t{0}), json.value("context_runs", uint16_t{1})},
          std::clamp(json.value("experts", 1), 1, ParallelLayout::max_ranks)};
}

Json position_json(const Position& position) {
  const auto [stage, data, tensor, context] = position.coordinates;
  return {{"layout", position.layout},
          {"stage", stage},
          {"data", data},
          {"data_shares", position.data_shares},
          {"tensor", tensor},
          {"tensor_parts", position.tensor_parts},
          {"context", context},
          {"context_parts", position.context_parts}};
}

std::shared_ptr<const Position> read_position(const Json& json) {
  Position position{json.at("tensor_parts"),
                    json.at("data_shares"),
                    {json.at("stage"), json.at("data"), json.at("tensor"), json.value("context", 0)},
                    json.at("layout"),
                    json.value("context_parts", 1)};
  check(position.tensor_parts >= 1 && position.data_shares >= 1 && position.context_parts >= 1,
        "its job has no ranks");
  return std::make_shared<const Position>(std::move(position));
}

Json record_json(const Record& record) {
  const PortInfo& port = *record.port;
  Json json = Json::object();
  json.get_ref<Json::object_t&>().reserve(24);
  const auto put_if_any = [&](const char* key, const auto& list) {
    if (!list.empty()) json[key] = list;
  };
  Texts names = port.aliases;
  names.insert(names.begin(), port.tensor);
  for (const std::string& unrounded : port.rounded_from) std::erase(names, unrounded);
  json["tensor"] = names.at(0);
  put_if_any("aliases", Texts(names.begin() + 1, names.end()));
  put_if_any("rounded_from", port.rounded_from);
  json["node"] = port.node;
  json["op"] = port.op;
  put_if_any("module", port.module);
  put_if_any("members", port.members);
  json["io"] = port.is_output ? "output" : "input";
  json["slot"] = port.slot;
  json["source"] = format_as(port.source);
  put_if_any("consumer", port.consumer);
  put_if_any("scope", record.scope.name);
  json["trips"] = record.scope.trips;
  json["micro_batch"] = record.micro_batch;
  if (const auto [first, count, total] = record.samples; total != 0) {
    json["samples"] = {first, count, total};
    json["phase"] = phase_names[static_cast<size_t>(port.phase)];
  }
  if (port.share) json["share"] = share_json(*port.share);
  if (port.is_gradient) json["gradient"] = true;
  json["place"] = record.place;
  json["timestamp"] = record.timestamp;
  json["shape"] = record.shape;
  json["dtype"] = format_as(port.dtype);
  json["stored_dtype"] = format_as(record.stored.dtype);
  json["recomputed"] = port.is_recomputed;
  put_if_any("file", record.file);
  if (!record.is_logical) json["layout"] = layout_json(record.stored.layout, record.shape);
  if (record.is_sample) json["sample"] = true;
  if (record.statistics)
    for_each_field(*record.statistics, [&](const char* key, auto value) { json["statistics"][key] = value; });
  put_if_any("md5", record.md5);
  if (record.checksum) json["checksum"] = *record.checksum;
  return json;
}

PortInfo read_port(const Json& json) {
  const Texts rounded_from = json.value("rounded_from", Texts{});
  Texts names = rounded_from;
  names.push_back(json.at("tensor"));
  std::ranges::copy(json.value("aliases", Texts{}), std::back_inserter(names));
  return {.node = json.at("node"),
          .op = json.at("op"),
          .is_output = json.value("io", "output") == "output",
          .slot = json.value("slot", 0),
          .tensor = names[0],
          .source = enum_named<Source>("the source", source_names, json.value("source", "computed")),
          .dtype = read_dtype(json.at("dtype")),
          .aliases = Texts(names.begin() + 1, names.end()),
          .members = json.value("members", Texts{}),
          .consumer = json.value("consumer", ""),
          .is_recomputed = json.value("recomputed", false),
          .phase = enum_named<Phase>("the phase", phase_names, json.value("phase", "forward")),
          .share = json.contains("share") ? std::optional(read_share(json["share"])) : std::nullopt,
          .is_gradient = json.value("gradient", false),
          .module = json.value("module", ""),
          .rounded_from = rounded_from};
}

Record read_record(const Json& json) {
  Record record{.port = std::make_shared<const PortInfo>(read_port(json)),
                .scope = {json.value("scope", ""), json.value("trips", Numbers{})},
                .place = json.at("place").get<Numbers>(),
                .micro_batch = json.value("micro_batch", 0),
                .timestamp = json.value("timestamp", int64_t{0}),
                .shape = json.at("shape").get<Numbers>(),
                .stored = {read_dtype(json.value("stored_dtype", json.at("dtype").get<std::string>()))},
                .file = json.value("file", ""),
                .is_logical = !json.contains("layout"),
                .is_sample = json.value("sample", false),
                .md5 = json.value("md5", "")};
  check(record.file.find('/') == std::string::npos, "the file '{}' is outside its folder", record.file);
  if (json.contains("samples"))
    record.samples = {json["samples"].at(0), json["samples"].at(1), json["samples"].at(2)};
  if (!record.is_logical) record.stored.layout = read_layout(json["layout"]);
  if (json.contains("checksum")) record.checksum = json["checksum"].get<uint64_t>();
  if (!json.contains("statistics")) return record;
  // JSON has no infinity, which is written as null.
  for_each_field(record.statistics.emplace(), [&](const char* key, auto& field) {
    if (const Json& value = json["statistics"].at(key); !value.is_null()) value.get_to(field);
  });
  return record;
}

Manifest parse_manifest(const Json& json) {
  const int version = json.at("version");
  check(version == inference_version || version == training_version,
        "it has version {}, and this release reads versions {} and {}", version, inference_version,
        training_version);
  Manifest manifest{.model = json.value("model", ""),
                    .net_name = json.at("net_name"),
                    .target = json.value("target", ""),
                    .rank = json.at("rank"),
                    .graph = json.at("graph"),
                    .precision = read_dtype(json.value("precision", "float64")),
                    .folds_scales = json.value("folds_scales", false),
                    .fingerprint = json.value("fingerprint", ""),
                    .is_complete = json.value("complete", true),
                    .model_file = json.value("model_file", json.value("model", "")),
                    .outputs = json.value("outputs", Texts{})};
  if (json.contains("job")) manifest.position = read_position(json["job"]);
  if (!json.at("iteration").is_null()) manifest.iteration = json["iteration"].get<uint64_t>();
  for (const Json& record : json.at("tensors")) manifest.records.push_back(read_record(record));
  manifest.is_quantized =
      json.value("quantized", std::ranges::any_of(manifest.records, [](const Record& record) {
                   return is_quantized_operator(record.port->op);
                 }));
  return manifest;
}

// Names come from users' files, and need not be valid UTF-8.
std::string line_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string_view format_as(Source source) { return source_names[static_cast<size_t>(source)]; }

bool is_quantized_operator(std::string_view op) {
  return std::ranges::any_of(
      std::array{"Quant", "quant", "QLinear", "QGemm", "QAttention", "Integer", "NBits", "BlockMatMul"},
      [&](const char* part) { return op.find(part) != std::string_view::npos; });
}

bool comes_before(const Record& a, const Record& b) {
  return std::tie(a.place, a.port->is_output, a.port->slot, a.micro_batch) <
         std::tie(b.place, b.port->is_output, b.port->slot, b.micro_batch);
}

std::string manifest_text(const Manifest& manifest) {
  Json head{{"version", manifest.position ? training_version : inference_version},
            {"model", manifest.model},
            {"net_name", manifest.net_name},
            {"rank", manifest.rank},
            {"graph", manifest.graph},
            {"iteration", manifest.iteration ? Json(*manifest.iteration) : Json()},
            {"target", manifest.target},
            {"precision", format_as(manifest.precision)},
            {"folds_scales", manifest.folds_scales},
            {"complete", manifest.is_complete},
            {"model_file", manifest.model_file.string()},
            {"outputs", manifest.outputs},
            {"quantized", manifest.is_quantized}};
  if (manifest.position) head["job"] = position_json(*manifest.position);
  if (!manifest.iteration) head["fingerprint"] = manifest.fingerprint;
  // A line for each tensor, so that grep finds a name's file.
  std::string text = line_of(head);
  text.pop_back();
  text += R"(,"tensors":[)";
  for (const char* separator = "\n"; const Record& record : manifest.records)
    text.append(std::exchange(separator, ",\n")).append(line_of(record_json(record)));
  return text + "\n]}\n";
}

Manifest read_manifest(const std::filesystem::path& folder) {
  const std::string text = read_whole_file(folder / manifest_name);
  return in_context([&] { return fmt::format("cannot read '{}'", (folder / manifest_name).string()); },
                    [&] { return parse_manifest(Json::parse(text)); });
}

DType coarser(DType a, DType b) {
  for (DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    if (a == dtype || b == dtype) return dtype;
  }
  return DType::float64;
}

}  // namespace actorflow
