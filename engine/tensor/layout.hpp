#pragma once

#include <array>
#include <compare>
#include <string>

#include "engine/tensor/dtype.hpp"
#include "engine/tensor/shape.hpp"

namespace actorflow {

/// How a tensor's elements lie in memory: its axes in some order, followed by inner blocks cut from them.
/// An axis that its blocks do not divide is padded with zeros. The default layout is row-major at any rank.
class Layout {
 public:
  static constexpr size_t max_rank = 8;
  static constexpr size_t max_blocks = 3;

  struct Block {
    int16_t axis = 0;
    int16_t size = 0;
    auto operator<=>(const Block&) const = default;
  };

  /// One axis of the stored array. A step along it moves `step` places along the logical `axis`.
  struct StoredAxis {
    size_t axis;
    int64_t step, extent, stride;
  };

  Layout() = default;
  /// `order` and `blocks` both run from the outermost to the innermost.
  explicit Layout(const std::vector<int>& order, const std::vector<Block>& blocks = {});

  /// Channels last, at any rank from 3.
  static Layout nhwc(size_t rank = 4);
  static Layout nc1hwc0(DType dtype = DType::float32);
  static Layout fractal_z(DType dtype = DType::float32);
  static Layout fractal_nz(size_t rank, DType dtype = DType::float32);

  bool is_default() const { return rank_ == 0; }
  bool is_blocked() const { return blocks_[0].size != 0; }
  bool is_fractal_nz() const;
  bool fits_rank(size_t rank) const { return is_default() || rank_ == rank; }
  /// The product of the blocks cut from `axis`.
  int64_t block_size(size_t axis) const;

  std::vector<StoredAxis> stored_axes(const Shape& shape) const;
  /// The shape of the stored array, padding included.
  Shape stored_shape(const Shape& shape) const;
  int64_t stored_count(const Shape& shape) const;
  /// The stride of each logical axis. Only for layouts with no blocks.
  Strides strides(const Shape& shape) const;

  auto operator<=>(const Layout&) const = default;

  /// The layout's usual name, or else a tag in oneDNN's notation such as `Ba64b`.
  friend std::string format_as(const Layout& layout);

 private:
  bool is_fractal_z() const;

  uint8_t rank_ = 0;
  std::array<uint8_t, max_rank> order_{};
  std::array<Block, max_blocks> blocks_{};
};

/// Whose memory holds a tensor.
enum class Device : uint8_t { host, cuda };
inline constexpr size_t device_count = 2;

/// How the ranks of a tensor-parallel group hold a tensor between them.
struct Sharding {
  enum Kind : uint8_t {
    replicated,
    /// Replicated, for consumers that each do a part of the work. Its gradient is therefore a partial sum.
    fanned_out,
    /// The axis is `runs` equal runs, as a merged Q, K and V is three. Each rank holds a part of every run.
    split,
    /// The tensor is the sum of what the ranks hold.
    partial,
  };
  Kind kind = replicated;
  uint8_t axis = 0;
  uint16_t runs = 1;
  auto operator<=>(const Sharding&) const = default;
};

/// How bytes stand for real numbers: real = (byte - zero_point) * scale.
struct Quantization {
  /// Zero where the elements stand for themselves.
  float scale = 0;
  int32_t zero_point = 0;

  explicit operator bool() const { return scale != 0; }
  auto operator<=>(const Quantization&) const = default;
};

/// What the two ends of an edge must agree on.
struct Form {
  DType dtype = DType::float32;
  Layout layout;
  Device device = Device::host;
  /// Only while a graph is being placed. After that, its tensors are one rank's own.
  Sharding sharding;
  /// Set where uint8 holds a tensor that the model declares as floats.
  Quantization quantization;
  auto operator<=>(const Form&) const = default;

  /// The same with the dtype and the quantization of another form.
  Form stored_as(const Form& other) const {
    return {other.dtype, layout, device, sharding, other.quantization};
  }
};

std::string format_as(const Form& form);

}  // namespace actorflow
