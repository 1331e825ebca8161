#include "cuda/space.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "engine/tensor/strided.hpp"

namespace actorflow::cuda {
namespace {

constexpr int64_t max_threads = 512;
// About what keeps a large GPU busy.
constexpr int64_t enough_threads = 1 << 16;

int64_t power_of_two_from(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

// The operand whose order of memory the threads follow: the first output that has every element, or else
// such an input.
const Operand& leader(const Space& space) {
  const auto is_whole = [&](const Operand& operand) {
    return !operand.is_counter &&
           std::ranges::equal(operand.strides, space.shape,
                              [](int64_t stride, int64_t size) { return stride != 0 || size == 1; });
  };
  for (const auto* operands : {&space.outputs, &space.inputs}) {
    if (const auto found = std::ranges::find_if(*operands, is_whole); found != operands->end()) return *found;
  }
  return space.outputs[0];
}

}  // namespace

Operand broadcast_operand(const Form& form, const Shape& shape, const Shape& whole) {
  Strides strides = form.layout.strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), whole.size() - shape.size(), 0);
  return {form.dtype, std::move(strides)};
}

Operand axis_counter(size_t axis, size_t rank) {
  Operand counter{.dtype = DType::int64, .strides = Strides(rank), .is_counter = true};
  counter.strides[axis] = 1;
  return counter;
}

Tiling::Tiling(const Space& space) {
  std::vector<Operand> operands = space.inputs;
  operands.insert(operands.end(), space.outputs.begin(), space.outputs.end());
  std::vector<size_t> order(space.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const Strides& leading = leader(space).strides;
  std::ranges::stable_sort(order, std::greater{}, [&](size_t axis) { return std::abs(leading[axis]); });

  kept.strides.resize(operands.size());
  row.strides.resize(operands.size());
  for (size_t axis : order) {
    if (space.shape[axis] == 1) continue;
    packs_in_row = !space.reduced.empty() && space.reduced[axis];
    Axes& axes = packs_in_row ? row : kept;
    axes.shape.push_back(space.shape[axis]);
    for (size_t index = 0; index < operands.size(); ++index)
      axes.strides[index].push_back(operands[index].strides[axis]);
  }
  coalesce(kept.shape, kept.strides);
  coalesce(row.shape, row.strides);

  constexpr int64_t limit = 1 << 30;
  is_small = count_of(space.shape) < limit && std::ranges::all_of(
                                                  operands,
                                                  [&](const Operand& operand) {
                                                    int64_t reach = std::abs(operand.offset);
                                                    for (size_t axis : order)
                                                      reach +=
                                                          std::abs(operand.strides[axis]) * space.shape[axis];
                                                    return reach < limit;
                                                  });
  choose_width(operands);
  choose_lanes();
}

void Tiling::choose_width(const std::vector<Operand>& operands) {
  Axes& axes = packs_in_row ? row : kept;
  width = std::ranges::any_of(operands, [](const Operand& each) { return size_of(each.dtype) <= 2; }) ? 8 : 4;
  // A pack has one shift, so what that is computed from may not change within it.
  const auto shifted =
      std::ranges::find_if(operands, [](const Operand& each) { return !each.shift.empty(); });
  for (auto source = operands.begin(); shifted != operands.end() && source != shifted; ++source) {
    if (axes.strides[source - operands.begin()].back() != 0) width = 1;
  }
  width = std::gcd(width, axes.shape.back());
  axes.shape.back() /= width;
  const auto is_aligned = [&](int64_t distance) { return distance % width == 0; };
  for (size_t index = 0; index < operands.size(); ++index) {
    steps.push_back(axes.strides[index].back());
    axes.strides[index].back() *= width;
    is_contiguous.push_back((steps.back() == 1 || width == 1) && is_aligned(operands[index].offset) &&
                            std::ranges::all_of(kept.strides[index], is_aligned) &&
                            std::ranges::all_of(row.strides[index], is_aligned));
  }
}

void Tiling::choose_lanes() {
  const int64_t rows = count_of(kept.shape), columns = count_of(row.shape);
  if (packs_in_row) {
    const int64_t packs_each = rows * columns >= 4 * enough_threads ? 4 : 1;
    lanes = std::min(power_of_two_from(divide_up(columns, packs_each)), max_threads);
    threads = std::max<int64_t>(lanes, 128);
  } else {
    // Eight neighbouring rows still make whole transactions.
    const int64_t most = max_threads / std::min<int64_t>(power_of_two_from(rows), 8);
    lanes = std::min({power_of_two_from(divide_up(enough_threads, rows)), power_of_two_from(columns), most});
    threads = lanes == 1 ? 256 : max_threads;
  }
}

}  // namespace actorflow::cuda
