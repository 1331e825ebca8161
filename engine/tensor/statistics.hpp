#pragma once

#include <limits>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// A summary of a tensor's logical elements. It does not depend on the number of threads.
struct Statistics {
  int64_t count = 0;
  /// Of the finite elements.
  double min = std::numeric_limits<double>::infinity(), max = -min, sum = 0, squares = 0;
  /// Below and above zero, infinities included.
  int64_t negatives = 0, positives = 0;
  int64_t nans = 0, negative_infinities = 0, positive_infinities = 0;

  void add(double value);
  void add(const Statistics& other);

  int64_t infinities() const { return negative_infinities + positive_infinities; }
  int64_t zeros() const { return count - negatives - positives - nans; }
};

Statistics statistics_of(const Tensor& tensor);

/// The sum of the stored elements' bit patterns, which is the same in every layout.
uint64_t checksum_of(const Tensor& tensor);

/// The digest of a tensor's stored bytes, in hexadecimal.
std::string md5_of(const Tensor& tensor);

}  // namespace actorflow
