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
  /// The ONNX file of either side, if it is not where its dump says.
  std::filesystem::path model;
};

/// How one tensor compares between two dumps, by the model's own names.
struct Difference {
  int rank = 0;
  uint64_t iteration = 0;
  int micro_batch = 0;
  /// The node that computed the tensor, or the first to read one that no dumped node computed.
  std::string node, tensor;
  /// `output`, `input` (of a node whose producer was not dumped), `model input`, `constant` or `parameter`.
  std::string kind;
  /// The nodes of either side that lie between the compared tensors before it and this one, if there are
  /// several, as in a fused node. Any of them may be at fault.
  std::vector<std::string> members;
  /// The trip of each enclosing subgraph.
  std::vector<int64_t> trips;
  /// Empty where the two agree.
  std::string reason;
  /// Both leave out masks and the elements that are not finite. From statistics, they are lower bounds.
  double relative_error = 0, max_error = 0;
  double tolerance = 0;
  int64_t nans_a = 0, nans_b = 0;
  /// The largest absolute value on the first side.
  double magnitude = 0;
  /// The node's.
  std::string op, module;
  /// The relative L2 error that the node would have if both sides gave it the same inputs.
  double added_error = 0;
  /// Whether that was computed, and not estimated from the errors before it.
  bool is_measured = false;
  /// Whether the shapes, or the places of NaNs and infinities, differ.
  bool is_mismatched = false;

  /// The relative error, in which a mismatch counts as wholly wrong.
  double error() const { return is_mismatched && relative_error < 1 ? 1 : relative_error; }
  /// Adds those that it lacks.
  void add_members(const std::vector<std::string>& nodes);
};

struct DiffReport {
  /// How many differences the text shows.
  static constexpr size_t max_listed = 20;

  int64_t compared = 0, differing = 0;
  /// Among all the tensors.
  double largest_error = 0;
  /// By iteration, rank and graph order. The first is where things went wrong.
  std::vector<Difference> differences;
  /// The tensors that only one side has, in the iterations that both have.
  std::vector<std::string> only_in_a, only_in_b;
  /// What could not be compared, and why.
  std::vector<std::string> notes;
  /// Each of the model's outputs, with its largest error in any iteration.
  std::vector<std::pair<std::string, double>> outputs;
  /// Each node that adds an error, where it adds the most. The largest is first.
  std::vector<Difference> worst;
  /// The computed tensors in graph order, in the iteration of the first of `worst`.
  std::vector<Difference> tensors;
};

/// Compares two dumps, one pair of tensors at a time. Either may be a part of a dump, or a folder of
/// `<tensor name>.npy` files. Fails if they have nothing in common.
DiffReport diff(const std::filesystem::path& a, const std::filesystem::path& b,
                const DiffOptions& options = {});

/// The report for a person, and as one JSON object.
std::string diff_text(const DiffReport& report);
std::string diff_json(const DiffReport& report);
/// The report as one page that needs nothing else.
std::string diff_html(const DiffReport& report, const std::string& title);

}  // namespace actorflow
