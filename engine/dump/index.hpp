#pragma once

#include <map>

#include "engine/dump/reader.hpp"

namespace actorflow {

/// One side's tensors in one iteration, each once, in graph order.
class Index {
 public:
  /// With `is_by_rank`, each rank's tensor is one of its own.
  Index(std::vector<Entry> all, bool is_by_rank);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;

  /// Null where there is none. `loosely` also matches a name as another tool may have spelt it.
  const Entry* counterpart(const Entry& other, bool loosely) const;

  std::vector<Entry> entries;

 private:
  using Key = std::tuple<std::string, std::string, std::vector<int64_t>, int, int>;
  Key key(const Entry& entry, const std::string& name) const;

  bool is_by_rank_;
  std::map<Key, const Entry*> exact_;
  std::multimap<Key, const Entry*> loose_;
};

}  // namespace actorflow
