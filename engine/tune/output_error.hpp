#pragma once

#include "engine/tune/samples.hpp"

namespace actorflow {

/// How far a model's outputs are from the float model's. Each figure is that of the worst output: its
/// relative L2 error over the samples together, or for integers and bools the share of elements that differ.
/// It is infinite where a shape differs or a NaN appears.
class OutputError {
 public:
  /// Takes the samples in order.
  void add(const Sample& got, const Sample& expected);

  double on_calibration() const;
  double on_set_aside() const;
  /// What further samples like these are unlikely to exceed, going by how much the samples differ.
  double upper_bound() const;

 private:
  struct Term {
    double difference = 0, size = 0;
  };
  struct Ratio {
    double value = 0, standard_error = 0;
  };
  struct Output {
    /// Of the differences to the sizes, in the samples that count.
    Ratio pooled(const std::function<bool(size_t)>& counts) const;

    bool is_real = true;
    /// By sample.
    std::vector<Term> terms;
  };
  static Term compare(const Tensor& got, const Tensor& expected, bool is_real);
  double worst(const std::function<double(const Output&)>& ratio_of) const;

  std::vector<Output> outputs_;
};

}  // namespace actorflow
