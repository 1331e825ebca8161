#pragma once

#include <set>

#include "engine/dump/diff.hpp"
#include "engine/dump/replay.hpp"

namespace actorflow {

/// Works out how much of each tensor's error its own node added, one iteration after another.
class AddedErrors {
 public:
  explicit AddedErrors(const DiffOptions& options) : options_(options) {}

  /// Fills in `added_error` and `members`, and judges anew the rows that it could measure. The rows are in
  /// graph order, and each has its pair. `models` are the files that the two sides were dumped from.
  void find(std::span<Difference> rows, std::span<const EntryPair> pairs,
            const std::array<std::filesystem::path, 2>& models);

  /// Why they had to be estimated, if that matters.
  const std::string& note() const { return note_; }

 private:
  struct Model {
    std::optional<NodeReplay> replay;
    /// Whose dump it reproduces.
    size_t side = 0;
  };

  void estimate(std::span<Difference> rows, std::span<const EntryPair> pairs);
  const Model& model_for(std::span<const EntryPair> pairs, const std::array<std::filesystem::path, 2>& files);
  void judge(Difference& row, const EntryPair& pair) const;

  const DiffOptions& options_;
  std::map<std::array<std::filesystem::path, 2>, Model> models_;
  /// The largest error that earlier iterations left in the parameters.
  double inherited_ = 0;
  std::string note_;
};

}  // namespace actorflow
