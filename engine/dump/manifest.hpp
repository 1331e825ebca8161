#pragma once

#include <filesystem>
#include <optional>

#include "engine/dump/share.hpp"
#include "engine/ops/call.hpp"
#include "engine/plan/phases.hpp"
#include "engine/tensor/statistics.hpp"

namespace actorflow {

inline constexpr std::string_view manifest_name = "manifest.json";

/// Where a tensor's value comes from. A `conversion` repeats another tensor in another form.
enum class Source : uint8_t { computed, input, constant, variable, conversion };
std::string_view format_as(Source source);

/// One port of one node, by the model's own names.
struct PortInfo {
  std::string node, op;
  bool is_output = true;
  int slot = 0;
  std::string tensor;
  Source source = Source::computed;
  /// The dtype that the model declares.
  DType dtype = DType::float32;
  /// The model's other names for the tensor: its outputs, and tensors that passes replaced by this one.
  std::vector<std::string> aliases;
  /// For a fused node.
  std::vector<std::string> members;
  /// The first node to read an input, a constant or a variable.
  std::string consumer;
  bool is_recomputed = false;
  /// The node's name as it is spelt in file names.
  std::string label;
  Phase phase = Phase::forward;
  /// In training, for a tensor that is the same under every layout once its parts are put together.
  std::optional<Share> share;
  /// Then its aliases are the names of the tensors that it is the gradient at, each with `::grad`.
  bool is_gradient = false;
  /// The node's.
  std::string module;
  /// In an overflow dump: the name by which `fix_precision` knows the node. It is not stored.
  std::string pin;
  /// Where the plan has one tensor for both sides of a rounding, the names of the side before it, with
  /// `tensor` first. They line it up with another dump, but the values are those of the remaining aliases.
  std::vector<std::string> rounded_from;
  /// That rounding. It is not stored.
  std::optional<Form> rounding;
};

/// Which run of which subgraph a node fired in. All of it is empty for the model's own graph.
struct Scope {
  /// Such as `loop/body`.
  std::string name;
  /// One for each enclosing subgraph, outermost first.
  std::vector<int64_t> trips;
  /// What the places of its nodes begin with.
  std::vector<int64_t> place;
};

/// One dumped tensor.
struct Record {
  std::shared_ptr<const PortInfo> port;
  Scope scope;
  /// Sorting by this gives graph order.
  std::vector<int64_t> place;
  int micro_batch = 0;
  Samples samples;
  /// In microseconds since 1970.
  int64_t timestamp = 0;
  Shape shape;
  Form stored;

  /// Empty where only statistics were saved.
  std::string file;
  /// Whether the file has the logical dtype and layout, or the stored ones.
  bool is_logical = true;
  bool is_sample = false;
  std::optional<Statistics> statistics;
  std::string md5;
  /// With the statistics of a constant or an input, whose smallest change they would miss.
  std::optional<uint64_t> checksum;

  Form written_form() const { return is_logical ? Form{port->dtype, {}} : stored; }
};

/// Graph order, with a node's inputs before its outputs, and then the order of the micro-batches.
bool comes_before(const Record& a, const Record& b);

/// What one folder of a dump holds.
struct Manifest {
  std::string model, net_name, target;
  int rank = 0, graph = 0;
  /// Absent for the constants.
  std::optional<uint64_t> iteration;
  /// The coarsest float type in which the plan stores a tensor.
  DType precision = DType::float64;
  /// Whether normalisations were folded into the weights, which keep their names.
  bool folds_scales = true;
  /// For the constants: it differs between two sets of weights.
  std::string fingerprint;
  /// False if the run or a write failed.
  bool is_complete = true;
  /// Null unless it is from a training job.
  std::shared_ptr<const Position> position;
  std::vector<Record> records;
  /// The absolute path of the model's file, if it has one.
  std::filesystem::path model_file;
  /// The names of the model's outputs.
  std::vector<std::string> outputs;
  /// Whether the model computes with quantised weights or activations.
  bool is_quantized = false;
};

/// Whether an operator works on quantised numbers.
bool is_quantized_operator(std::string_view op);

std::string manifest_text(const Manifest& manifest);
Manifest read_manifest(const std::filesystem::path& folder);

/// The float type that keeps fewer digits. Types that are not floats lose none.
DType coarser(DType a, DType b);

}  // namespace actorflow
