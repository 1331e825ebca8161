#include "engine/files/durable.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "engine/check.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

void flush_to_disk(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems have no such thing for a folder.
  const int cause = file >= 0 && (fsync(file) == 0 || errno == EINVAL) ? 0 : errno;
  if (file >= 0) close(file);
  check(cause == 0, "cannot write '{}': {}", path.string(), std::strerror(cause));
}

// Those of a writer that was killed too, whatever suffix it gave them.
void remove_drafts(const fs::path& draft) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(draft.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(draft.filename().string())) fs::remove(entry, ignored);
  }
}

}  // namespace

bool make_folder(const fs::path& folder) {
  std::error_code error;
  const bool is_new = fs::create_directories(folder, error);
  check(!error, "cannot create '{}': {}", folder.string(), error.message());
  return is_new;
}

void replace_durably(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const fs::path draft = folder / fmt::format(".{}.partial", path.filename().string());
  remove_drafts(draft);
  try {
    write(draft);
    flush_to_disk(draft);
    if (std::rename(draft.c_str(), path.c_str()) != 0)
      fail("cannot write '{}': {}", path.string(), std::strerror(errno));
  } catch (...) {
    remove_drafts(draft);
    throw;
  }
  flush_to_disk(folder);
}

}  // namespace actorflow
