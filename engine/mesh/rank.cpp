#include "engine/mesh/rank.hpp"

namespace actorflow {

Tensor& Rank::running_sum(const std::string& node) {
  const std::lock_guard lock(mutex_);
  return running_sums_[node];
}

}  // namespace actorflow
