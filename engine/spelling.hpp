// For the names that users type.
#pragma once

#include <string>
#include <vector>

namespace actorflow {

std::string lower_case(std::string text);

/// Up to `count` of the names, those with the fewest edits from `typed` first. Case does not count.
std::vector<std::string> nearest_names(const std::string& typed, const std::vector<std::string>& names,
                                       size_t count);

}  // namespace actorflow
