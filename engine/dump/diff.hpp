#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace actorflow {

struct DiffOptions {
  /// The relative L2 error that still counts as agreement. By default it follows the dtypes.
  std::optional<double> tolerance;
  /// Compares this iteration alone.
  std::optional<uint64_t> iteration;
};

/// One tensor that two dumps disagree on, by the model's own names.
struct Difference {
  int rank = 0;
  uint64_t iteration = 0;
  int micro_batch = 0;
  /// The node that computed the tensor, or the first to read one that no dumped node computed.
  std::string node, tensor;
  /// `output`, `input` (of a node whose producer was not dumped), `model input`, `constant` or `parameter`.
  std::string kind;
  /// Where the node is a fused one, any of these may be at fault.
  std::vector<std::string> members;
  /// The trip of each enclosing subgraph.
  std::vector<int64_t> trips;
  std::string reason;
  /// Both leave out the elements that are not finite. From statistics, they are lower bounds.
  double relative_error = 0, max_error = 0;
  double tolerance = 0;
  int64_t nans_a = 0, nans_b = 0;
  /// The largest absolute value on the first side.
  double magnitude = 0;
};

struct DiffReport {
  static constexpr size_t max_listed = 20;

  int64_t compared = 0, differing = 0;
  /// Among the tensors that agree.
  double largest_error = 0;
  /// The earliest of them, by iteration, rank and graph order. The first is where things went wrong.
  std::vector<Difference> differences;
  /// The tensors that only one side has, in the iterations that both have.
  std::vector<std::string> only_in_a, only_in_b;
  /// What could not be compared, and why.
  std::vector<std::string> notes;
};

/// Compares two dumps, one pair of tensors at a time. Either may be a part of a dump, or a folder of
/// `<tensor name>.npy` files. Fails if they have nothing in common.
DiffReport diff(const std::filesystem::path& a, const std::filesystem::path& b,
                const DiffOptions& options = {});

/// The report for a person, and as one JSON object.
std::string diff_text(const DiffReport& report);
std::string diff_json(const DiffReport& report);

}  // namespace actorflow
