#pragma once

#include "api/engine.hpp"
#include "api/trainer_options.hpp"
#include "engine/cluster/layout_search.hpp"
#include "engine/train/batch_axis.hpp"

namespace actorflow {

/// Plays a model's training plan on a virtual clock. It computes no values and allocates no tensors, so
/// weights in external files need not exist. Thread-safe.
class Simulator {
 public:
  /// `model` is an ONNX file, a Hugging Face `config.json`, or a description such as
  /// `gpt:layers=24,hidden=2048,heads=16,seq=1024`. A `sequence` above 0 is the tokens of one sample: axis 1
  /// of the inputs.
  Simulator(const Engine& engine, const std::filesystem::path& model, const TrainerOptions& options = {},
            int64_t sequence = 0);
  Simulator(const Engine& engine, const GraphBuilder& builder, const TrainerOptions& options = {},
            int64_t sequence = 0);
  static Simulator from_bytes(const Engine& engine, std::string_view onnx, const TrainerOptions& options = {},
                              int64_t sequence = 0);

  /// One step under the options' layout. The last plan is kept, so another cluster or scenario is quick, and
  /// so is a stack with the same methods.
  Prediction predict(const Cluster& cluster, const NominalSizes& sizes, const Scenario& scenario = {}) const;

  /// The fastest device meshes of the options' ranks that fit the devices' memory, best first. What the
  /// options' layout changes from the default stays as it says.
  std::vector<Prediction> search(const Cluster& cluster, const NominalSizes& sizes, size_t count = 10,
                                 const Scenario& scenario = {}, const SearchProgress& progress = {}) const;

 private:
  friend class Trainer;
  struct State;
  /// `model` has its Parameter nodes.
  Simulator(Graph model, const Engine& engine, TrainerOptions options);

  std::shared_ptr<State> state_;
};

/// This machine as a host with a device for each core, or under `mpirun` for each process. It takes a few
/// seconds, and nothing else should run meanwhile.
Cluster measure_machine();

}  // namespace actorflow
