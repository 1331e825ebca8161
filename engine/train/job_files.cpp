#include "engine/train/job_files.hpp"

#include <charconv>
#include <ranges>
#include "engine/check.hpp"
#include "engine/files/contents.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/npz.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

bool holds_data(const fs::path& path) { return FileId::of(path).value_or(FileId{}).size > 0; }

// Empty for a file that has none.
std::string record_in(const fs::path& checkpoint) try {
  return holds_data(checkpoint) ? NpzReader(checkpoint).text(checkpoint_record).value_or("") : "";
} catch (const Error&) {
  return "";
}

// The record has the step, the settings and a digest of the tensors. 0 for a file that has none.
size_t hash_of_record(const fs::path& checkpoint) {
  const std::string record = record_in(checkpoint);
  return record.empty() ? 0 : std::hash<std::string>{}(record);
}

fs::path numbered_checkpoint(const fs::path& folder, uint64_t step) {
  return folder / fmt::format("checkpoint-{}.npz", step);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code unreadable;
  return {fs::directory_iterator(folder.empty() ? "." : folder, unreadable), fs::directory_iterator()};
}

// By step.
std::map<uint64_t, fs::path> numbered_checkpoints(const fs::path& folder) {
  std::map<uint64_t, fs::path> found;
  for (const fs::path& path : entries_of(folder)) {
    const std::string name = path.filename().string();
    uint64_t step = 0;
    std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), step);
    if (numbered_checkpoint("", step) == name) found[step] = path;
  }
  return found;
}

}  // namespace

void JobFiles::adopt(const fs::path& folder) {
  const fs::path checkpoint = checkpoint_in(folder);
  own_checkpoints_.insert(hash_of_record(checkpoint));
  for (const auto& [step, path] : numbered_checkpoints(checkpoint.parent_path())) {
    if (const size_t hash = hash_of_record(path); hash != 0) own_checkpoints_.insert(hash);
  }
  adopt_model(checkpoint.parent_path() / trained_model_file);
}

void JobFiles::adopt_model(const fs::path& path) {
  for (const fs::path& file : {path, external_data_file(path)}) {
    if (const auto id = FileId::of(file)) own_models_.insert(*id);
  }
}

// A fit's callback may save into the folder that the fit has claimed.
std::shared_ptr<void> JobFiles::lock(const fs::path& folder) {
  std::shared_ptr<void> held = lock_.lock();
  if (held && is_same_place(folder, locked_folder_)) return held;
  auto taken = std::make_shared<Descriptor>(lock_folder(folder));
  if (!held) {
    locked_folder_ = fs::absolute(folder);
    lock_ = taken;
  }
  return taken;
}

void JobFiles::check_checkpoint(const fs::path& path, bool overwrite) {
  inputs.guard([&] { check_output(path, OutputKind::job_state); });
  check(
      overwrite || !holds_data(path) || own_checkpoints_.contains(hash_of_record(path)),
      "'{}' is another job's checkpoint; go on from it (--resume), write somewhere else, or ask to overwrite "
      "it (--overwrite)",
      path.string());
}

void JobFiles::check_model(const fs::path& path, bool overwrite) {
  inputs.guard([&] { check_output(path, OutputKind::job_state); });
  for (const fs::path& file : {path, external_data_file(path)}) {
    inputs.protect_from(file);
    if (overwrite || !holds_data(file) || own_models_.contains(FileId::of(file).value())) continue;
    // Under the names that a job uses, a damaged file counts too.
    check(file == path && path.filename() != trained_model_file && contents_of(file) == Contents::other,
          "'{}' was not written by this job; write somewhere else, or ask to overwrite it (--overwrite)",
          file.string());
  }
}

std::shared_ptr<void> JobFiles::claim(const fs::path& folder, bool overwrite) {
  auto held = lock(folder);
  // An input comes first, since no option helps with that.
  inputs.protect_from(folder / trained_model_file);
  check_checkpoint(folder / checkpoint_file, overwrite);
  check_model(folder / trained_model_file, overwrite);
  return held;
}

std::shared_ptr<void> JobFiles::claim_checkpoint(const fs::path& folder, bool overwrite) {
  auto held = lock(folder);
  check_checkpoint(folder / checkpoint_file, overwrite);
  return held;
}

// It checks each time, since a network file system may not tell one host of another's lock.
void JobFiles::save(const fs::path& folder, const Checkpoint& checkpoint, bool overwrite, size_t kept) {
  const auto held = claim_checkpoint(folder, overwrite);
  write_checkpoint(folder, checkpoint);
  if (const size_t hash = hash_of_record(folder / checkpoint_file); hash != 0) own_checkpoints_.insert(hash);
  if (kept > 0) {
    check_checkpoint(numbered_checkpoint(folder, checkpoint.state.step), overwrite);
    keep_last(folder, checkpoint.state.step, kept);
  }
  remove_unused_tensors(folder);
}

// A checkpoint is replaced by renaming, so a second name for its file costs nothing and keeps it.
void JobFiles::keep_last(const fs::path& folder, uint64_t step, size_t kept) {
  const fs::path latest = fs::canonical(folder / checkpoint_file),
                 numbered = numbered_checkpoint(folder, step);
  std::error_code error;
  fs::remove(numbered, error);
  fs::create_hard_link(latest, numbered, error);
  if (error) fs::copy_file(latest, numbered, error);
  check(!error, "cannot write '{}': {}", numbered.string(), error.message());
  for (const auto& [other, path] : numbered_checkpoints(folder) | std::views::reverse) {
    if (other > step || !own_checkpoints_.contains(hash_of_record(path))) continue;
    if (kept > 0) {
      --kept;
    } else {
      fs::remove(path, error);
    }
  }
}

void remove_unused_tensors(const fs::path& folder) {
  const std::vector<fs::path> entries = entries_of(folder);
  for (const fs::path& tensors : entries) {
    const std::string name = tensors.filename().string();
    const auto names_it = [&](const fs::path& path) {
      return path.extension() == ".npz" && record_in(path).find(name) != std::string::npos;
    };
    std::error_code ignored;
    if (is_tensor_folder(name) && std::ranges::none_of(entries, names_it)) fs::remove_all(tensors, ignored);
  }
}

void JobFiles::save(const fs::path& path, const OnnxModel& model, bool overwrite) {
  check_model(path, overwrite);
  save_onnx(model, path, OutputKind::job_state);
  adopt_model(path);
}

}  // namespace actorflow
