#pragma once

#include <algorithm>
#include <vector>

namespace actorflow {

/// The lower of the middle two, or 0 for no values.
inline double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace actorflow
