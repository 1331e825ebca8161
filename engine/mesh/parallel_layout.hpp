#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace actorflow {

/// Which ranks a collective joins: those that differ only in one coordinate, or all that share one copy of
/// the model.
enum class Group : uint8_t { data, tensor, pipeline, model };

/// Fails with the names that are allowed.
Group group_named(std::string_view name);
std::string_view format_as(Group group);

/// A rank's place in a layout.
struct Coordinates {
  int stage = 0, data = 0, tensor = 0;
};

/// How a training job is spread over ranks. They are numbered by stage, then by data share and then by tensor
/// part, so the ranks that talk most are neighbours.
struct ParallelLayout {
  static constexpr int max_ranks = 65535;
  /// Of those that compute real values in one process.
  static constexpr int max_local_ranks = 4096;

  int ranks = 1;
  int tensor = 1;
  int pipeline = 1;
  /// The most samples that a rank takes at once. By default its whole share, or in a pipeline a part for each
  /// stage.
  int64_t micro_batch = 0;
  bool shard_optimizer = false;
  bool recompute = false;
  /// For virtual time. By default, what the cluster file says.
  int devices_per_host = 0;

  /// How many copies of the model share the batch.
  int data() const { return ranks / (tensor * pipeline); }
  int size(Group group) const;

  Coordinates coordinates(int rank) const;
  int rank_at(Coordinates place) const;
  /// The ranks in a rank's group, in order.
  std::vector<int> members(Group group, int rank) const;

  /// How many micro-batches each rank runs for a global batch.
  int64_t micro_batches(int64_t batch) const;

  /// Fails, with the nearest layouts that work, unless the numbers fit each other and a model of so many
  /// layers.
  void validate(int layers = max_ranks) const;
};

/// As the flags that ask for it, such as `--ranks 8 --tensor 2`.
std::string format_as(const ParallelLayout& layout);

/// One pass over one micro-batch.
struct MicroBatchPass {
  bool is_backward = false;
  int32_t micro_batch = 0;
};

/// The order in which a stage takes its turns. After a warm-up it alternates one forward pass and one
/// backward pass, so it holds at most `stages - stage` micro-batches.
std::vector<MicroBatchPass> one_forward_one_backward(int stage, int stages, int32_t micro_batches);

}  // namespace actorflow
