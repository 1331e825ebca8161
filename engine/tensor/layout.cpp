#include "engine/tensor/layout.hpp"

#include <algorithm>
#include <numeric>

#include "engine/check.hpp"

namespace actorflow {
namespace {

constexpr int16_t cube_size = 16;

int16_t c0(DType dtype) { return size_of(dtype) == 1 ? 2 * cube_size : cube_size; }

std::vector<int> identity_order(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Layout::Layout(const std::vector<int>& order, const std::vector<Block>& blocks) {
  const auto identity = identity_order(order.size());
  if (order == identity && blocks.empty()) return;
  check(
      order.size() <= max_rank && blocks.size() <= max_blocks && std::ranges::is_permutation(order, identity),
      "a layout orders up to {} axes, each once, and has up to {} blocks", max_rank, max_blocks);
  for (const Block& block : blocks) {
    check(block.axis >= 0 && block.axis < std::ssize(order) && block.size > 0,
          "a layout's block is out of range");
  }
  rank_ = order.size();
  std::ranges::copy(order, order_.begin());
  std::ranges::copy(blocks, blocks_.begin());
}

Layout Layout::nhwc(size_t rank) {
  auto order = identity_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return Layout(order);
}

Layout Layout::nc1hwc0(DType dtype) { return Layout({0, 1, 2, 3}, {{1, c0(dtype)}}); }

Layout Layout::fractal_z(DType dtype) { return Layout({1, 2, 3, 0}, {{0, cube_size}, {1, c0(dtype)}}); }

Layout Layout::fractal_nz(size_t rank, DType dtype) {
  if (rank == 1) return Layout({0}, {{0, c0(dtype)}});
  auto order = identity_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  const auto last = static_cast<int16_t>(rank - 1);
  return Layout(order, {{static_cast<int16_t>(last - 1), cube_size}, {last, c0(dtype)}});
}

bool Layout::is_fractal_nz() const {
  return is_blocked() && (*this == fractal_nz(rank_) || *this == fractal_nz(rank_, DType::int8));
}

bool Layout::is_fractal_z() const { return *this == fractal_z() || *this == fractal_z(DType::int8); }

int64_t Layout::block_size(size_t axis) const {
  int64_t size = 1;
  for (const Block& block : blocks_) {
    if (block.size != 0 && static_cast<size_t>(block.axis) == axis) size *= block.size;
  }
  return size;
}

std::vector<Layout::StoredAxis> Layout::stored_axes(const Shape& shape) const {
  check(fits_rank(shape.size()), "layout {} does not fit shape {}", *this, shape);
  std::vector<StoredAxis> axes;
  axes.reserve(shape.size() + max_blocks);
  for (size_t place = 0; place < shape.size(); ++place) {
    const size_t axis = is_default() ? place : order_[place];
    axes.push_back({axis, block_size(axis), divide_up(shape[axis], block_size(axis)), 0});
  }
  for (const Block& block : blocks_) {
    if (block.size == 0) break;
    const auto axis = static_cast<size_t>(block.axis);
    const auto enclosing = std::find_if(axes.rbegin(), axes.rend(), [&](auto& a) { return a.axis == axis; });
    axes.push_back({axis, enclosing->step / block.size, block.size, 0});
  }
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    axis->stride = stride;
    stride *= axis->extent;
  }
  return axes;
}

Shape Layout::stored_shape(const Shape& shape) const {
  Shape stored;
  for (const StoredAxis& axis : stored_axes(shape)) stored.push_back(axis.extent);
  if (is_fractal_z()) return {stored[0] * stored[1] * stored[2], stored[3], stored[4], stored[5]};
  return stored;
}

int64_t Layout::stored_count(const Shape& shape) const {
  if (!is_blocked()) return count_of(shape);
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) count *= round_up(shape[axis], block_size(axis));
  return count;
}

Strides Layout::strides(const Shape& shape) const {
  check(!is_blocked(), "layout {} has no plain strides", *this);
  Strides strides(shape.size());
  for (const StoredAxis& axis : stored_axes(shape)) strides[axis.axis] = axis.stride;
  return strides;
}

std::string format_as(const Layout& layout) {
  if (layout.is_default()) return "DefaultFormat";
  if (layout == Layout::nhwc()) return "NHWC";
  if (layout == Layout::nc1hwc0() || layout == Layout::nc1hwc0(DType::int8)) return "NC1HWC0";
  if (layout.is_fractal_z()) return "FRACTAL_Z";
  if (layout.is_fractal_nz()) return "FRACTAL_NZ";
  std::string tag;
  for (size_t place = 0; place < layout.rank_; ++place) {
    const uint8_t axis = layout.order_[place];
    tag += static_cast<char>((layout.block_size(axis) > 1 ? 'A' : 'a') + axis);
  }
  for (const Layout::Block& block : layout.blocks_) {
    if (block.size != 0) tag += fmt::format("{}{}", block.size, static_cast<char>('a' + block.axis));
  }
  return tag;
}

std::string format_as(const Form& form) {
  const auto [scale, zero_point] = form.quantization;
  return fmt::format("{}{} {}{}", form.dtype,
                     form.quantization ? fmt::format("(scale {:.3g}, zero {})", scale, zero_point) : "",
                     form.layout, form.device == Device::cuda ? " cuda" : "");
}

}  // namespace actorflow
