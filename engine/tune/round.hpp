#pragma once

#include "engine/tune/estimates.hpp"

namespace actorflow {

/// A round of negotiation that settles precisions. A node's candidates are its lowerings, each at its time
/// plus a price for its error, and the conversions between their forms cost what they do in any plan.
class PrecisionRound {
 public:
  /// `graph` is the float model at the samples' sizes, with its functions expanded.
  PrecisionRound(const Graph& graph, const Tunables& tunables, const Estimates& estimates,
                 const Calibration& calibration);

  /// `price` is in nanoseconds for a squared error of 1.
  CandidateTable candidates(double price) const;
  Mix mix_of(const Choices& choices) const;

 private:
  struct Bid {
    Lowering lowering;
    Candidate candidate;
    double squared_error;
  };

  /// By node.
  std::vector<std::vector<Bid>> bids_;
};

/// The sum of its nodes' squared errors.
double predicted_squared_error(const Mix& mix, const Estimates& estimates);

}  // namespace actorflow
