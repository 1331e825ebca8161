#include "engine/dump/reader.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/npy.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

void add_entries(std::vector<Entry>& entries, const fs::path& folder) {
  Manifest manifest = read_manifest(folder);
  for (Record& record : manifest.records) {
    entries.push_back({std::move(record), folder, manifest.precision, manifest.rank, manifest.position});
    entries.back().is_quantized = manifest.is_quantized;
  }
}

// A slash in a tensor's name may have become a folder.
std::vector<Entry> plain_entries(const fs::path& folder) {
  std::vector<Entry> entries;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder)) {
    if (file.path().extension() != ".npy" || file.is_directory()) continue;
    const fs::path relative = file.path().lexically_relative(folder);
    const std::string name = fs::path(relative).replace_extension();
    entries.push_back(
        {{.port = std::make_shared<const PortInfo>(PortInfo{.node = name, .tensor = name}), .file = relative},
         folder});
  }
  // Shorter names first, so that numbered ones are in order.
  std::ranges::sort(
      entries, {}, [](const Entry& entry) { return std::pair(entry.record.file.size(), entry.record.file); });
  return entries;
}

void search(const fs::path& folder, std::vector<Snapshot>& found, std::vector<std::string>& notes) {
  if (fs::exists(folder / manifest_name)) {
    const Manifest manifest = read_manifest(folder);
    if (manifest.iteration) {
      found.push_back({folder, manifest.rank, manifest.graph, *manifest.iteration, manifest.net_name,
                       manifest.folds_scales, manifest.is_complete, false, manifest.position,
                       manifest.model_file, manifest.outputs});
    }
    return;
  }
  bool has_tensors = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && !entry.is_symlink()) search(entry.path(), found, notes);
    has_tensors |= entry.path().extension() == ".npy";
  }
  if (has_tensors)
    notes.push_back(
        fmt::format("'{}' has no manifest, as when a process is killed, and is left out", folder.string()));
}

}  // namespace

Tensor Entry::load() const {
  if (elements) return elements;
  Tensor array = read_npy(folder / record.file);
  if (record.is_logical || record.is_sample) return array;
  const Form form{array.dtype(), record.stored.layout};
  check(form.layout.fits_rank(record.shape.size()) && stored_bytes(form, record.shape) == array.byte_size(),
        "'{}' does not have the size that its manifest gives", (folder / record.file).string());
  return convert({form, record.shape, array.bytes(), array.owner()}, {array.dtype(), {}});
}

std::vector<Entry> Snapshot::entries(bool with_constants) const {
  if (is_plain) return plain_entries(folder);
  std::vector<Entry> list;
  if (const fs::path constants = folder / ".." / "constants";
      with_constants && fs::exists(constants / manifest_name))
    add_entries(list, constants);
  add_entries(list, folder);
  std::ranges::stable_sort(list, comes_before, &Entry::record);
  return list;
}

std::vector<Snapshot> find_snapshots(const fs::path& path, std::vector<std::string>& notes) {
  check(fs::is_directory(path), "'{}' is not a directory", path.string());
  std::vector<Snapshot> found;
  std::vector<std::string> skipped;
  search(path, found, skipped);
  if (found.empty()) {
    check(!skipped.empty(), "'{}' holds no dumped iteration and no .npy file", path.string());
    return {{.folder = path, .is_plain = true}};
  }
  notes.insert(notes.end(), skipped.begin(), skipped.end());
  std::ranges::sort(found, {}, [](const Snapshot& one) {
    return std::tie(one.iteration, one.rank, one.graph, one.folder);
  });
  return found;
}

}  // namespace actorflow
