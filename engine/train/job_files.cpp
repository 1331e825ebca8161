#include "engine/train/job_files.hpp"

#include "engine/check.hpp"
#include "engine/files/contents.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/npz.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

bool holds_data(const fs::path& path) { return FileId::of(path).value_or(FileId{}).size > 0; }

// The record has the step, the settings and a digest of the tensors. 0 for a file that has none.
size_t hash_of_record(const fs::path& checkpoint) try {
  if (!holds_data(checkpoint)) return 0;
  const auto record = NpzReader(checkpoint).text(checkpoint_record);
  return record ? std::hash<std::string>{}(*record) : 0;
} catch (const Error&) {
  return 0;
}

}  // namespace

void JobFiles::adopt(const fs::path& folder) {
  const fs::path checkpoint = checkpoint_in(folder);
  own_checkpoints_.insert(hash_of_record(checkpoint));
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

void JobFiles::check_checkpoint(const fs::path& folder, bool overwrite) {
  const fs::path path = folder / checkpoint_file;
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
  check_checkpoint(folder, overwrite);
  check_model(folder / trained_model_file, overwrite);
  return held;
}

// It checks each time, since a network file system may not tell one host of another's lock.
void JobFiles::save(const fs::path& folder, const Checkpoint& checkpoint, bool overwrite) {
  const auto held = lock(folder);
  check_checkpoint(folder, overwrite);
  write_checkpoint(folder, checkpoint);
  if (const size_t hash = hash_of_record(folder / checkpoint_file); hash != 0) own_checkpoints_.insert(hash);
}

void JobFiles::save(const fs::path& path, const OnnxModel& model, bool overwrite) {
  check_model(path, overwrite);
  save_onnx(model, path, OutputKind::job_state);
  adopt_model(path);
}

}  // namespace actorflow
