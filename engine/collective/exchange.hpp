#pragma once

#include <exception>
#include <functional>

#include "engine/collective/kinds.hpp"
#include "engine/error.hpp"
#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Which collective a rank takes part in. It is the same at each step.
struct CollectiveGroup {
  CollectiveGroup(CollectiveKind kind, std::string name, std::vector<int> members);

  CollectiveKind kind;
  std::string name;
  std::vector<int> members;
  /// The name, and the members after an `@`. Exchanges meet by this, their step and their micro-batch.
  std::string label;

  /// A rank's place among the members.
  size_t slot_of(int rank) const;
};
/// Such as `all-reduce 'gradients_0'`.
std::string format_as(const CollectiveGroup& group);

/// One rank's part in one collective.
struct Exchange {
  std::shared_ptr<const CollectiveGroup> group;
  int rank = 0;
  uint64_t step = 0;
  int32_t micro_batch = 0;
  /// The rank leaves them alone until `done`.
  std::vector<Tensor> inputs, outputs;
  /// A rank that has failed still comes, with this in place of tensors, so that nobody waits for it.
  std::exception_ptr error;
  /// Called once, from any thread, with an error or with none.
  std::function<void(std::exception_ptr)> done;
};

/// A rank's failure that is due to another's, or to one that never came. The message names both.
class Abandoned : public Error {
 public:
  using Error::Error;
};

/// The errors that transports give.
std::exception_ptr abandoned(const CollectiveGroup& group, int culprit, const std::exception_ptr& cause,
                             const std::vector<int>& waiting);
std::exception_ptr overdue(const Exchange& exchange, const std::vector<int>& waiting,
                           const std::vector<int>& missing, double seconds);

/// What one member's exchange says to the others.
struct Arrival {
  int rank;
  /// What they must agree on: the kind, and the forms and sizes of the tensors.
  std::string signature;
  std::exception_ptr error;
};
Arrival arrival_of(const Exchange& exchange);
/// Why the members cannot go on, if one has failed or they do not match.
std::exception_ptr find_fault(const CollectiveGroup& group, const std::vector<Arrival>& arrivals);

/// Lets the sender of a transfer go on at once, since stages would deadlock if it waited.
void leave_copy(Exchange& sender);

/// Adds `count` elements at each term in order, and writes the sum to each result. A result may be a term.
void sum_in_order(DType dtype, int64_t count, std::span<const std::byte* const> terms,
                  std::span<std::byte* const> results);

/// Carries exchanges between ranks. One thread at a time.
class Transport {
 public:
  virtual ~Transport() = default;
  /// Never waits for another rank.
  virtual void start(Exchange exchange) = 0;
  /// Fails the exchanges that have waited for longer than this.
  virtual void expire(double seconds) = 0;
};

}  // namespace actorflow
