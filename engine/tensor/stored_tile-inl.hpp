// Vector loads and stores of a StoredTile's types. It is included once for each instruction set.
#if defined(ACTORFLOW_STORED_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ACTORFLOW_STORED_TILE_INL
#undef ACTORFLOW_STORED_TILE_INL
#else
#define ACTORFLOW_STORED_TILE_INL
#endif

#include "engine/tensor/half_floats-inl.hpp"
#include "engine/tensor/lanes-inl.hpp"
#include "engine/tensor/stored_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {

/// One type of storage. Its loads and stores count in `unit`s, which for a quantised type is its scale.
template <class T>
class Stored {
 public:
  static constexpr bool is_quantized = std::is_same_v<T, uint8_t>;

  HWY_INLINE explicit Stored(const StoredTile& tile)
      : unit(is_quantized ? tile.quantization.scale : 1),
        lowest(is_quantized ? static_cast<float>(-tile.quantization.zero_point) : -infinity),
        highest(is_quantized ? lowest + 255 : infinity),
        data_(reinterpret_cast<T*>(tile.data)),
        stride_(tile.stride),
        zero_point_(hn::Set(integers, tile.quantization.zero_point)) {}

  template <class Access>
  HWY_INLINE V load(int64_t row, int64_t column, Access access) const {
    const auto stored = access.load_as(tag, data_ + row * stride_ + column);
    if constexpr (std::is_same_v<T, float>) {
      return stored;
    } else if constexpr (is_quantized) {
      return hn::ConvertTo(d, hn::PromoteTo(integers, stored) - zero_point_);
    } else {
      return widened(d, stored);
    }
  }

  /// The value must be within `lowest` and `highest`.
  template <class Access>
  HWY_INLINE void store(V value, int64_t row, int64_t column, Access access) const {
    T* to = data_ + row * stride_ + column;
    if constexpr (std::is_same_v<T, float>) {
      access.store(value, to);
    } else if constexpr (is_quantized) {
      // Floats this large have no fraction, so the addition rounds, and leaves the integer in the low bits.
      const auto levels = hn::BitCast(integers, value + splat(0x1.8p23F)) + zero_point_;
      access.store_as(tag, hn::TruncateTo(tag, hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), levels)), to);
    } else {
      access.store_as(tag, hn::DemoteTo(tag, value), to);
    }
  }

  /// A byte has no NaN, and takes the low bound for it, as QuantizeLinear does.
  HWY_INLINE static V bounded(V x, V low, V high) {
    return is_quantized ? hn::Min(hn::Max(x, low), high) : clamp(x, low, high);
  }

  float unit, lowest, highest;

 private:
  static constexpr hn::Rebind<T, decltype(d)> tag{};

  T* data_;
  int64_t stride_;
  hn::Vec<decltype(integers)> zero_point_;
};

/// Calls `body` with the `Stored` for a tile's type.
template <class Body>
HWY_INLINE void with_stored(const StoredTile& tile, const Body& body) {
  switch (tile.dtype) {
    case DType::uint8:
      return body(Stored<uint8_t>(tile));
    case DType::bfloat16:
      return body(Stored<hwy::bfloat16_t>(tile));
    case DType::float16:
      return body(Stored<hwy::float16_t>(tile));
    default:
      return body(Stored<float>(tile));
  }
}

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
