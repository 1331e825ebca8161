#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace actorflow {

/// Which ranks a collective joins: those along one axis of the device mesh, or along several.
enum class Group : uint8_t {
  data,
  tensor,
  pipeline,
  /// Pipeline and tensor together.
  model,
  context,
  /// Data and context together: the ranks that have the same weights, and other tokens.
  replica,
  /// Neighbouring replicas, which share out the experts of each mixture.
  expert,
  /// The replicas that have the same experts.
  expert_replica,
};

/// Fails with the names that are allowed.
Group group_named(std::string_view name);
std::string_view format_as(Group group);

/// A rank's place in a layout.
struct Coordinates {
  int stage = 0, data = 0, tensor = 0, context = 0;
};

/// How a training job is spread over ranks. They form a device mesh whose axes are, from the outermost,
/// pipeline, data, context and tensor, so the ranks that talk most are neighbours.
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
  /// So many ranks share the tokens of each sample.
  int context = 1;
  /// So many replicas share out the experts. They are no further ranks.
  int experts = 1;
  /// How many separate runs of layers, or chunks, each pipeline stage has.
  int interleave = 1;
  bool shard_gradients = false;
  bool fsdp = false;
  /// Tensor-parallel ranks share the tokens wherever they would all do the same.
  bool sequence_parallel = false;
  bool recompute_selective = false;

  /// How many copies of the model share the batch.
  int data() const { return ranks / (tensor * pipeline * context); }
  /// What the replicas share out: from 1 the optimiser's state, from 2 the gradients, and at 3 the weights.
  int zero_stage() const { return fsdp ? 3 : shard_gradients ? 2 : shard_optimizer ? 1 : 0; }
  /// `Group::replica`, under the name `data` where the two are the same.
  Group replicas() const { return context > 1 ? Group::replica : Group::data; }
  int size(Group group) const;

  Coordinates coordinates(int rank) const;
  int rank_at(Coordinates place) const;
  /// The ranks in a rank's group, in order.
  std::vector<int> members(Group group, int rank) const;
  /// A rank's index among those.
  int place(Group group, int rank) const;

  /// How many micro-batches each rank runs for a global batch.
  int64_t micro_batches(int64_t batch) const;
  /// An interleaved pipeline takes micro-batches in rounds of one for each stage, so it adds empty ones.
  int64_t in_whole_rounds(int64_t micro_batches) const;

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
  /// Which of the stage's chunks it goes through.
  int32_t chunk = 0;
};

/// The order in which a stage makes its passes. After a warm-up it alternates one forward pass and one
/// backward pass, so with one chunk it holds at most `stages - stage` micro-batches. With more, this is
/// Megatron's interleaved schedule, and `stages` must divide `micro_batches`.
std::vector<MicroBatchPass> one_forward_one_backward(int stage, int stages, int32_t micro_batches,
                                                     int chunks = 1);

}  // namespace actorflow
