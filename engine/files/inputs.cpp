#include "engine/files/inputs.hpp"

#include <sys/stat.h>

#include <vector>

#include "engine/check.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

thread_local std::vector<InputFiles*> guards;

}  // namespace

std::optional<FileId> FileId::of(const fs::path& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  return FileId{.device = facts.st_dev,
                .inode = facts.st_ino,
                .size = facts.st_size,
                .modified_ns = facts.st_mtim.tv_sec * 1'000'000'000 + facts.st_mtim.tv_nsec};
}

void InputFiles::add(const fs::path& path) {
  if (const auto id = FileId::of(path)) paths_.emplace(*id, path);
}

void InputFiles::add(const InputFiles& others) { paths_.insert(others.paths_.begin(), others.paths_.end()); }

void InputFiles::protect_from(const fs::path& output) const {
  const auto id = FileId::of(output);
  if (const auto input = id ? paths_.find(*id) : paths_.end(); input != paths_.end())
    fail("cannot write '{}': that would overwrite the input '{}'", output.string(), input->second.string());
}

InputFiles::Scope::Scope(InputFiles& inputs) { guards.push_back(&inputs); }

InputFiles::Scope::~Scope() { guards.pop_back(); }

void note_input(const fs::path& path) {
  for (InputFiles* guard : guards) guard->add(path);
}

void note_inputs(const InputFiles& inputs) {
  for (InputFiles* guard : guards) guard->add(inputs);
}

void check_not_input(const fs::path& output) {
  for (const InputFiles* guard : guards) guard->protect_from(output);
}

}  // namespace actorflow
