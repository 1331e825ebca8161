// Tells the error that a node makes from the error that it only passes on. One dump's model is computed on
// the other dump's tensors, so both sides of each comparison were given the same inputs.
#pragma once

#include <map>

#include "engine/dump/reader.hpp"
#include "engine/graph/graph.hpp"

namespace actorflow {

/// A tensor that two dumps both hold.
using EntryPair = std::array<const Entry*, 2>;

/// How far a dumped tensor is from what the model makes of the same dump's earlier tensors.
struct Departure {
  double error = 0;
  /// The model's nodes between those tensors and this one.
  Texts nodes;
};

class NodeReplay {
 public:
  /// Reads a model's file.
  explicit NodeReplay(const std::filesystem::path& model);

  /// Follows one side of the pairs through the model, with the portable kernels. A pair has no result where
  /// the model lacks the tensor, or where it comes from variables, random numbers or tensors not dumped.
  std::vector<std::optional<Departure>> follow(std::span<const EntryPair> pairs, size_t side) const;

  /// Whether a side is a dump of this model, which a file that has since changed need not be.
  bool reproduces(std::span<const EntryPair> pairs, size_t side) const;

 private:
  /// By value: the place of its pair.
  std::map<ValueId, size_t> find_pairs(std::span<const EntryPair> pairs) const;

  Graph graph_;
};

}  // namespace actorflow
