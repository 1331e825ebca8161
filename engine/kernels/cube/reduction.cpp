// Reductions that read FRACTAL_NZ in place of a conversion. The node keeps its logical axes, and they are
// mapped to stored ones each time the kernel is bound.
#include "engine/kernels/cube/reduction.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/kernels/cube/blocks.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow::cube {
namespace {

// The stored axes that are left, in their order: the result keeps the blocks of the axes that it keeps.
Layout result_layout(const std::vector<bool>& reduced, bool keeps_dims) {
  const size_t rows = reduced.size() - 2, columns = rows + 1;
  std::vector<int> order;
  std::vector<Layout::Block> blocks;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (!reduced[axis] && axis >= rows) blocks.push_back({static_cast<int16_t>(order.size()), block});
    if (!reduced[axis] || keeps_dims) order.push_back(static_cast<int>(order.size()));
  }
  return reduced[rows] || reduced[columns] ? Layout(order, blocks) : Layout::fractal_nz(order.size());
}

class FractalReduction {
 public:
  explicit FractalReduction(const Site& site) : op_(site.node().op), logical_(site.input(0).nominal_shape()) {
    const std::vector<bool> reduced = fractal_nz_axes(reduced_axes(site));
    const Shape stored = Layout::fractal_nz(logical_.size()).stored_shape(logical_);
    Shape kept = stored;
    for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = reduced[axis] ? 1 : kept[axis];
    result_strides_ = broadcast_strides(kept, stored);
    lines_.assign(stored.begin(), stored.end() - 1);
    if (op_ == "ReduceMean") divisor_ = site.input(0).nominal_count() / site.output().nominal_count();
  }

  void operator()(const Call& call) const {
    if (op_ == "ReduceMax") {
      fold(call, -INFINITY, [](double most, double x) { return x > most || std::isnan(x) ? x : most; });
    } else if (op_ == "ReduceMin") {
      fold(call, INFINITY, [](double least, double x) { return x < least || std::isnan(x) ? x : least; });
    } else {
      fold(call, 0, std::plus());
    }
    clear_padding(call.output());
  }

 private:
  // Goes through the stored lines of one block each, and leaves out the rows and columns that are padding.
  template <class Combine>
  void fold(const Call& call, double identity, const Combine& combine) const {
    const size_t rank = logical_.size();
    std::vector<double> totals(call.output().stored_count(), identity);
    const float* line = call.input(0).data<float>();
    Shape index(lines_.size());
    for (bool has_more = true; has_more;
         has_more = advance(std::span(index), std::span(lines_)), line += block) {
      if (index[rank - 1] * block + index[rank] >= logical_[rank - 2]) continue;
      double* total =
          totals.data() + std::inner_product(index.begin(), index.end(), result_strides_.begin(), int64_t{0});
      const int64_t columns = std::min(block, logical_[rank - 1] - index[rank - 2] * block);
      for (int64_t column = 0; column < columns; ++column, total += result_strides_.back())
        *total = combine(*total, line[column]);
    }
    std::ranges::transform(totals, call.output().data<float>(),
                           [&](double total) { return static_cast<float>(total / divisor_); });
  }

  std::string op_;
  Shape logical_, lines_;
  Strides result_strides_;
  double divisor_ = 1;
};

Launch bind(const Site& site) { return product(site.dims(0)) != 0 ? FractalReduction(site) : Launch(); }

void offer_reduction(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.rank(0) >= 2 && site.rank(0) <= Layout::max_rank,
                     "FRACTAL_NZ does not fit its rank") ||
      !query.require(!site.has_input(1) || site.input(1).is_constant(), "its axes are not constant")) {
    return;
  }
  Candidate candidate = query.in_float32(3 * traffic_ns(port_bytes(site)), binds_with(bind));
  candidate.inputs[0].layout = Layout::fractal_nz(site.rank(0));
  candidate.outputs[0].layout = result_layout(reduced_axes(site), site.attributes().flag("keepdims", true));
  query.offer(std::move(candidate));
}

const KernelRegistration registration{{.name = "cube.reduce",
                                       .ops = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"},
                                       .target = Target::cube,
                                       .offer = offer_reduction}};

}  // namespace

std::vector<bool> fractal_nz_axes(std::vector<bool> logical) {
  const bool rows = logical[logical.size() - 2], columns = logical.back();
  logical.resize(logical.size() - 2);
  logical.insert(logical.end(), {columns, rows, rows, columns});
  return logical;
}

}  // namespace actorflow::cube
