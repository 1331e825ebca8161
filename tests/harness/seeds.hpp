#pragma once

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <vector>

namespace actorflow::test {

/// The seeds of a property test: the first `count`, unless `ACTORFLOW_TEST_SEEDS` holds `FIRST COUNT`.
inline std::vector<uint64_t> seeds(uint64_t count) {
  uint64_t first = 0;
  if (const char* range = std::getenv("ACTORFLOW_TEST_SEEDS")) std::istringstream(range) >> first >> count;
  std::vector<uint64_t> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

}  // namespace actorflow::test
