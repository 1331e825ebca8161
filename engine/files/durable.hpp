#pragma once

#include <filesystem>
#include <functional>

namespace actorflow {

/// Makes a folder and those above it, and returns whether it is new. Fails with the system's reason.
bool make_folder(const std::filesystem::path& folder);

/// Has `write` make a file under another name, and puts that in the place of `path` once it is on the disk.
/// Whenever the process or the machine stops, `path` is the old file or the new one, whole.
void replace_durably(const std::filesystem::path& path,
                     const std::function<void(const std::filesystem::path&)>& write);

}  // namespace actorflow
