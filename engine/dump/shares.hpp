#pragma once

#include "engine/dump/manifest.hpp"
#include "engine/plan/plan.hpp"

namespace actorflow {

/// Knows how a training job's ranks and micro-batches hold the model's tensors, their gradients and the
/// parameters, all by name.
class Shares {
 public:
  /// The plan of one stage.
  explicit Shares(const Plan& plan);

  /// Gives a port its share, and a gradient the names of the tensors that it belongs to.
  void describe(PortInfo& port) const;

 private:
  void add_model_tensors(const Graph& whole);
  void add_gradients();
  void add_parameters();

  const Plan& plan_;
  std::map<std::string, Share> tensors_, parameters_;
  std::map<std::string, std::pair<Share, Texts>> gradients_;
};

}  // namespace actorflow
