#pragma once

#include "api/engine.hpp"
#include "engine/train/dataset.hpp"
#include "engine/tune/report.hpp"

namespace actorflow {

struct Tuned;

struct TuneOptions {
  /// The relative L2 error that each of the model's outputs may have.
  double tolerance = 0.01;
  /// Shows progress on standard error.
  bool is_verbose = false;
  /// Ends the tuning with `Cancelled`.
  std::shared_ptr<Cancellation> cancellation;
};

/// An ordinary ONNX model in a mix of float32, bfloat16 and int8.
class TunedModel {
 public:
  const TuningReport& report() const;
  /// The bytes of its file. Fails on a model that is too large for one.
  std::string onnx() const;
  /// It never replaces the float model or the files of the samples.
  void save(const std::filesystem::path& path) const;

 private:
  friend class Tuner;
  TunedModel(std::shared_ptr<const Tuned> tuned, InputFiles inputs);

  std::shared_ptr<const Tuned> tuned_;
  InputFiles inputs_;
};

/// Has a float model's nodes negotiate the fastest mix of precisions that holds a tolerance on sample inputs.
/// Thread-safe.
class Tuner {
 public:
  Tuner(const Engine& engine, const std::filesystem::path& model);
  Tuner(const Engine& engine, const GraphBuilder& builder);
  static Tuner from_bytes(const Engine& engine, std::string_view onnx);

  /// The arrays that the samples must have.
  std::vector<std::string> input_names() const;
  /// Fails if the tuned model could not be saved there, and changes nothing.
  void check_output(const std::filesystem::path& path, const InputFiles& samples = {}) const;

  /// On arrays with the samples along axis 0.
  TunedModel tune(const Dataset& samples, const TuneOptions& options = {}) const;
  /// On the inputs of single runs, whose shapes may differ.
  TunedModel tune(const std::vector<Inputs>& samples, const TuneOptions& options = {}) const;

 private:
  struct State;
  explicit Tuner(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  TunedModel tune_on(const std::vector<std::vector<Tensor>>& samples, InputFiles files,
                     const TuneOptions& options) const;

  std::shared_ptr<const State> state_;
};

}  // namespace actorflow
