#include "engine/files/folders.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "engine/check.hpp"

namespace actorflow {

namespace fs = std::filesystem;

bool make_folder(const fs::path& folder) {
  std::error_code error;
  const bool is_new = fs::create_directories(folder, error);
  check(!error, "cannot create '{}': {}", folder.string(), error.message());
  return is_new;
}

Descriptor lock_folder(const fs::path& folder) {
  make_folder(folder);
  Descriptor descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!descriptor || access(folder.c_str(), W_OK) != 0)
    fail("cannot write in '{}': {}", folder.string(), std::strerror(errno));
  check(descriptor.try_lock(Descriptor::Lock::exclusive), "another job is writing in '{}'", folder.string());
  return descriptor;
}

bool is_same_place(const fs::path& a, const fs::path& b) {
  // With a slash at the end of both, `out` is `out/`.
  const auto place = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)) / ""; };
  std::error_code missing;
  return !a.empty() && !b.empty() && (fs::equivalent(a, b, missing) || place(a) == place(b));
}

}  // namespace actorflow
