// The pages of profiles and diffs share this folder's style and scripts. cmake/page.cmake puts each together.
#pragma once

#include <string>
#include <string_view>

namespace actorflow {

/// A page with its data in place.
std::string filled_page(std::string_view page, std::string json);

}  // namespace actorflow
