// Runs that reach the same weights can share one pass over them: their rows are just more rows.
#pragma once

#include "engine/kernels/candidate.hpp"

namespace actorflow {

/// Firings of one node, each in another run.
using Calls = std::span<const Call* const>;

/// With more rows than this, a matmul is bound by its arithmetic and gains nothing from company.
inline constexpr int64_t max_shared_rows = 32;

/// A launch that can also serve several runs at once.
struct SharedLaunch {
  void operator()(const Call& call) const { alone(call); }

  Launch alone;
  /// Gives each call the bits that `alone` would. The calls may have been bound to other shapes than this.
  /// Without it, each run's `alone` is called in turn, and all but the first find the weights in cache.
  std::function<void(Calls)> together;
  /// Of input 0.
  int64_t rows;
  /// The bytes of weights that a pass reads.
  int64_t weight_bytes;
};

/// Whether a matmul's weights, bias and scales are the same in every run, and large enough to be worth
/// sharing. Ask it of the site that a kernel is prepared with.
bool has_shareable_weights(const Site& nominal);

/// For a node with such weights, at real shapes: a `SharedLaunch`, or `alone` where the rows are too many.
Launch shareable(const Site& site, int64_t rows, Launch alone, std::function<void(Calls)> together = {});

/// The rows of several firings, one firing after another.
class StackedRows {
 public:
  /// Some rows of one firing.
  struct Part {
    size_t call;
    /// Where they start in that firing, and in the range that was asked for.
    int64_t row, offset, count;
  };

  /// Each call has a row for every `columns` elements of its output.
  StackedRows(Calls calls, int64_t columns);

  int64_t count() const { return starts_.back(); }

  /// Calls `visit(part)` for each firing that has rows from `begin` up to `end`.
  void for_each_part(int64_t begin, int64_t end, const auto& visit) const {
    for (size_t call = call_of(begin); call + 1 < starts_.size() && starts_[call] < end; ++call) {
      const int64_t first = std::max(begin, starts_[call]);
      visit(Part{call, first - starts_[call], first - begin, std::min(end, starts_[call + 1]) - first});
    }
  }

 private:
  size_t call_of(int64_t row) const;

  std::vector<int64_t> starts_;
};

}  // namespace actorflow
