// Puts the dumps of a training job's ranks together, so that jobs of different layouts can be compared.
#pragma once

#include <functional>

#include "engine/dump/reader.hpp"

namespace actorflow {

/// One iteration's entries on all ranks, in the order in which a step computes them: forward through the
/// stages, backward through them, and then the update.
std::vector<Entry> job_entries(std::span<const Snapshot> ranks, bool with_constants);

/// One entry for each of the model's tensors and their gradients, which lists its parts. The engine's own are
/// left out, since they differ from layout to layout.
std::vector<Entry> by_tensor(std::vector<Entry> entries);

/// The parts that make up a tensor once. Ranks that hold the same have a copy each.
class Assembly {
 public:
  /// An entry that lists no parts is its only copy.
  static std::vector<Assembly> copies_of(const Entry& entry);

  /// With its elements in memory, or else its statistics. Nothing where parts are missing or do not fit
  /// together.
  std::optional<Entry> whole() const;
  /// The part in which `own`, which is the whole, is furthest from `other`. Of summands, the first.
  const Entry& culprit(const Entry& own, const Entry& other) const;

 private:
  using Loader = std::function<Tensor(size_t part)>;

  bool is_complete() const;
  size_t tensor_parts() const;
  /// Those of tensor parallelism, times those of context or expert parallelism.
  size_t shard_count() const;
  Tensor join(const Loader& load, bool adds) const;
  std::optional<Entry> whole_statistics() const;

  // By sample or piece, and then by tensor-parallel rank.
  std::vector<const Entry*> parts_;
  bool is_assembled_ = false;
};

}  // namespace actorflow
