#pragma once

#include "api/engine.hpp"
#include "api/trainer_options.hpp"
#include "engine/cluster/prediction.hpp"
#include "engine/train/batch_axis.hpp"

namespace actorflow {

/// Plays a model's training plan on a virtual clock. It computes no values and allocates no tensors, so
/// weights in external files need not exist. Thread-safe.
class Simulator {
 public:
  /// `model` is an ONNX file, or a description such as `gpt:layers=24,hidden=2048,heads=16,seq=1024`.
  Simulator(const Engine& engine, const std::filesystem::path& model, const TrainerOptions& options = {});
  Simulator(const Engine& engine, const GraphBuilder& builder, const TrainerOptions& options = {});
  static Simulator from_bytes(const Engine& engine, std::string_view onnx,
                              const TrainerOptions& options = {});

  /// One step under the options' layout. The last plan is kept, so another cluster or scenario is quick.
  Prediction predict(const Cluster& cluster, const NominalSizes& sizes, const Scenario& scenario = {}) const;

  /// The fastest layouts of the options' ranks that fit the devices' memory, best first. What the options'
  /// layout changes from the default stays as it says.
  std::vector<Prediction> search(const Cluster& cluster, const NominalSizes& sizes, size_t count = 10) const;

 private:
  friend class Trainer;
  struct State;
  /// Makes the graph, with its Parameter nodes, for so many tensor-parallel ranks.
  using Source = std::function<Graph(int tensor_parts)>;
  Simulator(Source source, const Engine& engine, TrainerOptions options);

  std::shared_ptr<State> state_;
};

/// This machine as a host with a device for each core, or under `mpirun` for each process. It takes a few
/// seconds, and nothing else should run meanwhile.
Cluster measure_machine();

}  // namespace actorflow
