#pragma once

#include "engine/profile/activity.hpp"
#include "engine/profile/profile.hpp"

namespace actorflow {

/// The JSON that Perfetto and chrome://tracing open.
void write_chrome_trace(const std::filesystem::path& path, const Activity& activity);

/// One page that needs nothing else.
void write_profile_page(const std::filesystem::path& path, const Activity& activity, const Profile& profile,
                        std::string_view title);

}  // namespace actorflow
