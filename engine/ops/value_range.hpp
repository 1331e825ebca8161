#pragma once

#include <span>
#include <utility>

namespace actorflow {

/// The least and the greatest of some values and zero. NaN does not count.
std::pair<float, float> range_with_zero(std::span<const float> values);

}  // namespace actorflow
