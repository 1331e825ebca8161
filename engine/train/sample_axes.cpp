#include "engine/train/sample_axes.hpp"

#include <algorithm>

#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/batch_axes.hpp"

namespace actorflow {
namespace {

// Far apart, so that a slice such as `x[:1000]` does not pass for the whole batch.
constexpr int64_t small_batch = 24, large_batch = small_batch << 11;

bool is_matmul(const Node& node) { return is_one_of(node, {"MatMul", "Gemm", "BatchedGemm", "Einsum"}); }

// The axes of input 0 from which a node picks entries by the indices at input 1, as [first, last).
std::optional<std::pair<size_t, size_t>> indexed_axes(const Site& site) {
  const Node& node = site.node();
  if (is_one_of(node, {"Gather", "GatherElements", "Scatter", "ScatterElements"}))
    return std::pair(site.axis(0), site.axis(0) + 1);
  if (!is_one_of(node, {"GatherND", "ScatterND"})) return std::nullopt;
  const auto first = static_cast<size_t>(node.attributes.integer("batch_dims", 0));
  return std::pair(first, first + static_cast<size_t>(site.dims(1).back().size()));
}

bool reverses(const Site& slice, size_t axis) {
  if (!slice.has_input(4)) return false;
  const Integers steps = slice.integers(4), axes = slice.has_input(3) ? slice.integers(3) : Integers();
  for (size_t i = 0; i < steps.size(); ++i) {
    if ((axes.empty() ? i : resolve_axis(axes[i], slice.rank(0))) == axis) return steps[i] < 0;
  }
  return false;
}

// Whether a node combines or reorders the entries along an axis of an input. Where the axis shrinks or goes,
// its sizes tell, so those operators need no rule here.
bool works_along(const Site& site, size_t port, size_t axis) {
  const Node& node = site.node();
  const Kind kind = operator_of(node).kind;
  if (node.op == "Slice") return reverses(site, axis);
  if (node.op == "Trilu") return axis + 2 >= site.rank(0);
  if (is_one_of(node, {"Softmax", "LogSoftmax", "Hardmax"}))
    return node.opset < 13 ? axis >= site.axis(1) : axis == site.axis(-1);
  if (is_one_of(node, {"LayerNormalization", "RMSNormalization"})) return port == 0 && axis >= site.axis(-1);
  if (is_one_of(node, {"LpNormalization", "TopK"})) return axis == site.axis(-1);
  if (is_one_of(node, {"ArgMax", "ArgMin"})) return axis == site.axis(0);
  if (is_one_of(node, {"CumSum", "CumProd"})) return axis == resolve_axis(site.integer(1), site.rank(0));
  if (node.op == "MeanVarianceNormalization")
    return flag_axes(node.attributes.integers("axes", Integers{0, 2, 3}), site.rank(0))[axis];
  if (is_one_of(node, {"LSTM", "GRU", "RNN"}) && !node.attributes.flag("layout"))
    return port != 4 && axis != 1;
  if (node.op == "ReverseSequence")
    return port == 0 && axis == static_cast<size_t>(node.attributes.integer("time_axis", 0));
  if (node.op == "Unique") return true;
  if (kind == Kind::elementwise || kind == Kind::view || kind == Kind::moves_data || kind == Kind::random ||
      is_matmul(node) || node.op.starts_with("Reduce") ||
      is_one_of(node, {"Pad", "OneHot", "NonZero", "QuantizeLinear", "DequantizeLinear", "ScatterElements",
                       "ScatterND"}))
    return false;
  // Convolutions, pools, attention and the like take the batch on axis 0. So does batch normalisation, whose
  // statistics are each rank's own by the user's choice.
  return axis != 0;
}

}  // namespace

bool reads_as_data(const Graph& graph, const Node& node, size_t port) {
  const Operator& op = operator_of(node);
  if (node.op == "Range") return false;
  if (op.kind == Kind::view || op.kind == Kind::moves_data) {
    if (port < op.data_inputs) return true;
  }
  return op.kind == Kind::elementwise || node.op == "Overwrite" ||
         (port == 0 && node.op != "ConstantOfShape") ||
         (dtypes::floats | dtypes::halves).contains(graph.value(node.inputs[port]).facts.dtype);
}

SampleAxes::SampleAxes(const Graph& graph)
    : graph_(graph), small_(facts_at_batch(graph, small_batch)), large_(facts_at_batch(graph, large_batch)) {
  for (ValueId id : graph.inputs()) axes_[id] = {.axis = 0, .runs = 1};
}

const SampleAxis* SampleAxes::find(ValueId id) const {
  const auto found = axes_.find(id);
  return found == axes_.end() ? nullptr : &found->second;
}

bool SampleAxes::changes_with_batch(ValueId id) const {
  const Facts &small = small_[id], &large = large_[id];
  return !small.value || !large.value || small.symbols != large.symbols ||
         to_reals(small.value) != to_reals(large.value);
}

bool SampleAxes::is_multiple_of_batch(ValueId id) const {
  const Tensor &small = small_[id].value, &large = large_[id].value;
  return small && large && small.count() == 1 && to_reals(small)[0] != 0 &&
         to_reals(small)[0] * large_batch == to_reals(large)[0] * small_batch;
}

std::vector<size_t> SampleAxes::batch_axes_of(const Node& node, ValueId output) const {
  if (!small_[output].dims || !large_[output].has_rank(small_[output].dims->size())) return {};
  const Dims &small = *small_[output].dims, &large = *large_[output].dims;
  const auto where = [&](const auto& test) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < small.size(); ++axis) {
      if (test(axis)) axes.push_back(axis);
    }
    return axes;
  };
  auto axes = where([&](size_t axis) {
    return small[axis].size() != large[axis].size() || row_counts_.contains(small[axis].symbol());
  });
  if (!axes.empty()) return axes;
  // A size that inference lost track of has a new symbol each time. It holds the samples if an input had
  // them.
  const auto source = std::ranges::find_if(node.inputs, [&](ValueId id) { return find(id) != nullptr; });
  if (source == node.inputs.end()) return {};
  axes = where([&](size_t axis) { return small[axis] != large[axis]; });
  if (std::ranges::count(axes, find(*source)->axis) != 0) return {find(*source)->axis};
  axes.resize(std::min<size_t>(axes.size(), 1));
  return axes;
}

// Not so for `x[1:]` or `x.view(-1, 2, n)`.
bool SampleAxes::holds_whole_samples(ValueId id, size_t axis) const {
  const int64_t small = (*small_[id].dims)[axis].size(), large = (*large_[id].dims)[axis].size();
  return small == large || (small % small_batch == 0 && small / small_batch * large_batch == large);
}

// Nothing, where the node pairs the entries of one sample with those of another.
std::optional<int64_t> SampleAxes::runs_after(const Node& node, ValueId output, size_t axis) const {
  const auto sizes = [&](ValueId id) { return small_[id].nominal_shape(); };
  const auto before = [&](ValueId id, size_t end) {
    const Shape shape = sizes(id);
    return count_of(std::span(shape).first(end));
  };
  const SampleAxis* first = node.inputs.empty() ? nullptr : find(node.inputs[0]);
  const Kind kind = operator_of(node).kind;
  if (first != nullptr && kind == Kind::view) {
    // A view keeps the order of the elements, and so how often they run through the batch.
    const int64_t passes = before(node.inputs[0], first->axis) * first->runs, outer = before(output, axis);
    if (outer == 0 || passes % outer != 0) return std::nullopt;
    return passes / outer;
  }
  if (kind != Kind::elementwise) {
    const bool keeps_size = first != nullptr && sizes(node.inputs[0])[first->axis] == sizes(output)[axis];
    const bool joins_batches = node.op == "Concat" && !keeps_size;
    if (joins_batches && !std::ranges::all_of(node.inputs, [&](ValueId id) { return find(id) != nullptr; }))
      return std::nullopt;
    if (keeps_size) return first->runs;
    return sizes(output)[axis] == small_batch ? 1 : 0;
  }
  int64_t runs = 0;
  for (ValueId input : node.inputs) {
    const SampleAxis* own = find(input);
    if (own == nullptr || own->runs == 0) continue;
    if (runs != 0 && runs != own->runs) return std::nullopt;
    runs = own->runs;
  }
  return runs;
}

// Rows may be moved about and turned into offsets, until they pick each sample's own entries. Nothing, for
// any other use of them.
std::optional<SampleAxis::Index> SampleAxes::index_after(const Node& node) const {
  if (node.op == "Range")
    return scalar_of(graph_, node.inputs[2]) == 1 ? SampleAxis::rows : SampleAxis::offsets;
  if (node.op == "NonZero") return SampleAxis::rows;
  const Site site(node, input_facts(graph_, node, small_));
  const auto indexed = indexed_axes(site);
  SampleAxis::Index index = SampleAxis::none;
  for (size_t port = 0; port < node.inputs.size(); ++port) {
    const SampleAxis* own = find(node.inputs[port]);
    if (own != nullptr && !(indexed && port == 1)) index = std::max(index, own->index);
  }
  if (indexed) {
    const SampleAxis *data = find(node.inputs[0]), *indices = find(node.inputs[1]);
    const bool picks_samples =
        data != nullptr && data->axis >= indexed->first && data->axis < indexed->second;
    if (picks_samples != (indices != nullptr && indices->index != SampleAxis::none)) return std::nullopt;
  }
  const Kind kind = operator_of(node).kind;
  if (index == SampleAxis::none || kind == Kind::view || kind == Kind::moves_data) return index;
  if (!dtypes::integers.contains(small_[node.outputs[0]].dtype)) return std::nullopt;
  if (node.op == "Cast") return index;
  if (node.op == "Mul" || (node.op == "Add" && index == SampleAxis::offsets)) return SampleAxis::offsets;
  return std::nullopt;
}

bool SampleAxes::works_across_samples(const Node& node) const {
  const Site site(node, input_facts(graph_, node, small_));
  for (size_t port = 0; port < node.inputs.size(); ++port) {
    const SampleAxis* own = find(node.inputs[port]);
    if (own != nullptr && works_along(site, port, own->axis)) return true;
  }
  return false;
}

bool SampleAxes::reduces_samples(const Node& node) const {
  if (is_one_of(node, {"CrossEntropy", "SquaredError"})) return true;
  if (is_matmul(node)) return small_[node.outputs[0]].dims && batch_axes_of(node, node.outputs[0]).empty();
  if (!node.op.starts_with("Reduce") || find(node.inputs[0]) == nullptr) return false;
  return reduced_axes(Site(node, input_facts(graph_, node, small_)))[find(node.inputs[0])->axis];
}

SampleEffect SampleAxes::follow(const Node& node) try {
  const auto has_samples = [&](ValueId id) { return find(id) != nullptr; };
  const bool takes_samples = std::ranges::any_of(node.inputs, has_samples);
  const auto index = index_after(node);
  if (takes_samples && reduces_samples(node)) {
    // A Gemm would add its third input on every rank.
    const bool is_sum = (is_matmul(node) && node.inputs.size() == 2) ||
                        is_one_of(node, {"ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceMean",
                                         "CrossEntropy", "SquaredError"});
    return is_sum && index == SampleAxis::none && !works_across_samples(node) ? SampleEffect::sums
                                                                              : SampleEffect::mixes;
  }

  bool is_apart = index && !works_across_samples(node);
  for (ValueId output : node.outputs) {
    if (output == absent) continue;
    const auto axes = batch_axes_of(node, output);
    if (axes.size() != 1 || !holds_whole_samples(output, axes[0])) {
      if (!takes_samples && axes.empty()) return SampleEffect::untouched;
      // An output that nobody reads, such as a batch norm's statistics, does no harm.
      is_apart &= graph_.value(output).uses.empty();
      continue;
    }
    const auto runs = runs_after(node, output, axes[0]);
    is_apart &= runs.has_value();
    axes_[output] = {axes[0], runs.value_or(0), index.value_or(SampleAxis::none)};
    if (const Dim size = (*small_[output].dims)[axes[0]]; size != (*large_[output].dims)[axes[0]])
      row_counts_.insert(size.symbol());
  }
  // What has no samples gains an axis for them only by being repeated.
  is_apart &= takes_samples || is_one_of(node, {"Expand", "Tile", "ConstantOfShape", "Range"});
  return is_apart ? SampleEffect::keeps_apart : SampleEffect::mixes;
} catch (const Site::NotYetKnown&) {
  const bool takes_samples =
      std::ranges::any_of(node.inputs, [&](ValueId id) { return find(id) != nullptr; });
  return takes_samples ? SampleEffect::mixes : SampleEffect::untouched;
}

}  // namespace actorflow
