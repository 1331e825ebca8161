// Looks for the price of error at which the nodes agree on the fastest mix that holds a tolerance.
#pragma once

#include <functional>

#include "engine/kernels/cost.hpp"
#include "engine/tune/output_error.hpp"
#include "engine/tune/tunables.hpp"

namespace actorflow {

/// What the nodes agreed on at one price.
struct Proposal {
  /// In nanoseconds for a squared error of 1.
  double price = 0;
  Mix mix;
  double predicted_squared_error = 0;
};

/// A mix, planned and run.
struct Trial {
  Proposal proposal;
  Cost time = 0;
  OutputError error;

  /// At most 1 where the mix holds the tolerance: on the samples for calibration, on those set aside, and
  /// with some slack on unseen ones.
  double excess(double tolerance) const;
};

struct MixSearch {
  double tolerance;
  /// The float model's.
  Cost time;
  std::function<Proposal(double price)> negotiate;
  std::function<Trial(const Proposal&)> measure;

  /// Nothing if no mix that is faster than float32 holds the tolerance.
  std::optional<Trial> run() const;
};

}  // namespace actorflow
