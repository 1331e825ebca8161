#pragma once

#include "engine/dump/manifest.hpp"

namespace actorflow {

/// A record, and where its file is.
struct Entry {
  Record record;
  std::filesystem::path folder;
  /// From its manifest.
  DType precision = DType::float64;

  int rank = 0;
  std::shared_ptr<const Position> position;
  /// For a tensor that ranks and micro-batches hold between them (engine/dump/assembly.hpp).
  std::vector<Entry> parts;
  /// In place of the file, once those are put together.
  Tensor elements;
  /// From its manifest.
  bool is_quantized = false;

  bool has_file() const { return !record.file.empty(); }
  /// The file's elements, in logical order where the file is whole.
  Tensor load() const;
};

/// One iteration of one graph on one rank.
struct Snapshot {
  std::filesystem::path folder;
  int rank = 0, graph = 0;
  uint64_t iteration = 0;
  std::string net_name;
  bool folds_scales = false, is_complete = true;
  /// A folder of `<tensor name>.npy` files, with no manifest and so no order.
  bool is_plain = false;
  std::shared_ptr<const Position> position;
  std::filesystem::path model_file;
  std::vector<std::string> outputs;

  /// In graph order.
  std::vector<Entry> entries(bool with_constants) const;
};

/// The iterations at or below a path, by iteration, rank and graph. Says in `notes` what it had to skip.
std::vector<Snapshot> find_snapshots(const std::filesystem::path& path, std::vector<std::string>& notes);

}  // namespace actorflow
