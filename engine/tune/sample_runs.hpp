#pragma once

#include "engine/tune/host.hpp"
#include "engine/tune/output_error.hpp"

namespace actorflow {

/// Runs versions of one model on the samples, and says how far it is. Each version is loaded afresh, so
/// random operators draw the same numbers for a sample in all of them.
class SampleRuns {
 public:
  /// Runs the float model, and fails if that gives NaN. The samples and the host must outlive this.
  SampleRuns(const Graph& model, const std::vector<Sample>& samples, const TuningHost& host);

  size_t calibration_count() const { return calibration_.size(); }

  /// Against the float model, on all samples.
  OutputError error_of(Graph graph) const;
  /// Shows `see` each of the tensors in float32, on each sample for calibration.
  void observe(Graph graph, const std::set<ValueId>& tensors,
               const std::function<void(ValueId, const Tensor&)>& see) const;
  /// Of a graph's last `outputs`, which are scalars, over so many runs on the samples for calibration.
  Reals mean_squares(Graph graph, size_t outputs, size_t runs) const;

  /// The graph with the shapes of a sample of middling size, at which times are estimated.
  Graph at_usual_sizes(Graph graph) const;

 private:
  using Visit = std::function<void(const Sample& outputs)>;
  /// `chosen` holds places in `samples_`.
  void run(Graph graph, const std::vector<size_t>& chosen, const Visit& visit) const;

  const std::vector<Sample>& samples_;
  const TuningHost& host_;
  std::vector<size_t> all_, calibration_;
  std::vector<Sample> reference_;
};

}  // namespace actorflow
