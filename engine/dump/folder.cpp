#include "engine/dump/folder.hpp"

#include <algorithm>
#include <chrono>

#include "engine/check.hpp"
#include "engine/dump/directory.hpp"
#include "engine/dump/tables.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/npy.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

// About what a record takes with its lists.
constexpr int64_t record_bytes = 512;

// The same bytes as a row-major array of their stored shape, or of their first elements.
Tensor as_array(const Tensor& tensor, std::optional<int64_t> sample) {
  Shape shape =
      sample ? Shape{std::min(*sample, tensor.stored_count())} : tensor.layout().stored_shape(tensor.shape());
  return {{tensor.dtype(), {}}, std::move(shape), tensor.bytes(), tensor.owner()};
}

std::string overflow_text(const Manifest& manifest, const std::vector<Captures>& nodes) {
  const Record& result = nodes[0].back().record;
  const PortInfo& port = *result.port;
  std::string text = fmt::format("in iteration {}{}, a NaN or an infinity first arises at {}",
                                 manifest.iteration.value_or(0),
                                 manifest.position ? fmt::format(" on rank {}", manifest.rank) : "",
                                 node_in_words(port.node, port.op, port.module));
  if (nodes.size() > 1) text += fmt::format(", and then at {} more", nodes.size() - 1);
  if (manifest.precision == DType::float16 && !port.pin.empty())
    text += fmt::format("; if float16 is too narrow for it, try --fix-precision '{}=float32'", port.pin);
  return text;
}

}  // namespace

int64_t held_bytes(const Captures& captures) {
  int64_t bytes = 0;
  for (const Capture& capture : captures) {
    const bool is_copy = capture.data && capture.record.port->source != Source::constant;
    bytes += record_bytes + (is_copy ? capture.data.byte_size() : 0);
  }
  return bytes;
}

int64_t unique_timestamp() {
  static std::atomic<int64_t> last = 0;
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  int64_t before = last.load();
  while (!last.compare_exchange_weak(before, std::max(now, before + 1))) {
  }
  return std::max(now, before + 1);
}

Folder::Folder(std::filesystem::path path, Manifest manifest, const DumpOptions& options, int runs)
    : path_(std::move(path)),
      options_(options),
      exists_(!manifest.records.empty()),
      manifest_(std::move(manifest)),
      runs_left_(runs) {}

void Folder::create() {
  const std::lock_guard lock(creation_mutex_);
  if (!exists_)
    check(make_folder(path_), "'{}' already exists, so something else is dumping there", path_.string());
  exists_ = true;
}

void Folder::add(Record record) {
  const std::lock_guard lock(mutex_);
  manifest_.records.push_back(std::move(record));
}

void Folder::write(Capture capture) {
  Record& record = capture.record;
  if (options_.saves_statistics() && !record.statistics) {  // A constant, which no node has summarised.
    record.statistics = statistics_of(capture.data);
    record.checksum = checksum_of(capture.data);
  }
  if (!options_.saves_tensors() && !options_.saves_md5()) return add(std::move(record));
  const Tensor tensor = convert(capture.data, record.written_form());
  if (options_.saves_md5()) record.md5 = md5_of(tensor);
  if (options_.saves_tensors()) {
    create();
    record.file = full_file_name(record);
    if (record.file.size() > max_file_name) record.file = fmt::format("{}.npy", record.timestamp);
    record.is_sample = options_.sample.has_value();
    write_npy(path_ / record.file, as_array(tensor, options_.sample), OutputKind::dump);
    if (options_.on_file) options_.on_file(path_ / record.file);
  }
  add(std::move(record));
}

void Folder::hold(Captures captures) {
  const std::lock_guard lock(mutex_);
  const auto is_same_node = [&](const Captures& other) {
    const Record &a = other[0].record, &b = captures[0].record;
    return a.port->node == b.port->node && a.scope.name == b.scope.name;
  };
  // In a loop, the first trip tells the story, and in a step the first micro-batch.
  if (std::ranges::none_of(held_, is_same_node)) held_.push_back(std::move(captures));
}

int64_t Folder::bytes_in_memory() {
  const std::lock_guard lock(mutex_);
  int64_t bytes = record_bytes * (1 + std::ssize(manifest_.records));
  for (const Captures& captures : held_) bytes += held_bytes(captures);
  return bytes;
}

void Folder::seal(std::atomic<int64_t>& allowance) {
  std::ranges::sort(held_, comes_before,
                    [](const Captures& captures) -> const Record& { return captures[0].record; });
  if (!held_.empty() && allowance > 0) options_.warn(overflow_text(manifest_, held_));
  for (Captures& captures : std::exchange(held_, {})) {
    if (allowance-- <= 0) break;
    for (Capture& capture : captures) {
      capture.record.timestamp = unique_timestamp();
      write(std::move(capture));
    }
  }
  if (manifest_.records.empty()) return;
  create();
  std::ranges::stable_sort(manifest_.records, comes_before);
  manifest_.is_complete = is_complete_;
  const auto write_table = [&](const char* name, const std::string& text) {
    if (!text.empty()) write_text(path_ / name, text);
  };
  write_table("statistic.csv", statistic_table(manifest_.records, options_.statistic_category));
  write_table("mapping.csv", mapping_table(manifest_.records));
  write_text(path_ / manifest_name, manifest_text(manifest_));
}

}  // namespace actorflow
