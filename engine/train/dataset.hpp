#pragma once

#include <filesystem>
#include <functional>

#include "engine/files/inputs.hpp"
#include "engine/train/step.hpp"

namespace actorflow {

/// How far training has come through its data.
struct DataPosition {
  uint64_t epoch = 0;
  /// What this epoch has given so far.
  int64_t batches = 0, samples = 0;
};

/// Gives the parts of the next global batch, or nothing at the end of its epoch. Throwing `Cancelled` stops a
/// fit.
using BatchStream = std::function<std::optional<std::vector<Batch>>()>;

/// Data of any kind, epoch by epoch.
struct DataSource {
  std::function<BatchStream(const DataPosition&)> open;
  /// How many more batches the epoch has, where that is known.
  std::function<int64_t(const DataPosition&)> batches_left;
};

/// The length of axis 0. Fails unless all arrays have the same one, and it is not 0.
int64_t sample_count(const Batch& arrays);

/// Copies of some rows of each array.
Batch take_rows(const Batch& arrays, std::span<const int64_t> rows);

struct Batching {
  /// The global batch. The last one of an epoch has what is left, unless it is dropped.
  int64_t batch = 0;
  bool shuffles = true;
  bool drops_last = false;
};

/// Arrays with the samples along axis 0, by the names of a model's inputs and `labels`. They are shared, and
/// stay in their own dtypes.
class Dataset {
 public:
  explicit Dataset(Batch arrays, InputFiles files = {});
  /// Each source is `FILE.npz` or `NAME=FILE.npy`. Only the `wanted` arrays are read, and all must be there.
  static Dataset read(const Texts& sources, const Texts& wanted);

  int64_t size() const { return size_; }
  const Batch& arrays() const { return arrays_; }
  /// Those that it was read from.
  const InputFiles& files() const { return files_; }

  /// Each epoch's order follows from the seed and its number alone.
  DataSource batches(const Batching& batching, uint64_t seed) const;

 private:
  Batch arrays_;
  int64_t size_;
  InputFiles files_;
};

}  // namespace actorflow
