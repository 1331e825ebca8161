#pragma once

#include <filesystem>

#include "engine/files/descriptor.hpp"

namespace actorflow {

/// Makes a folder and those above it, and returns whether it is new. Fails with the system's reason.
bool make_folder(const std::filesystem::path& folder);

/// Makes a folder if need be, and keeps other jobs out of it while the result lives. Fails if one is in it.
Descriptor lock_folder(const std::filesystem::path& folder);

/// Whether two paths lead to one place, which need not exist yet.
bool is_same_place(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace actorflow
