#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <tuple>

#include "engine/enum_set.hpp"

namespace actorflow {

enum class DType : uint8_t {
  float32,
  float64,
  float16,
  bfloat16,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  int4,
  uint4,
};

/// Storage for the two half types. They have no arithmetic: `cast` widens them first.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

/// Storage for the 4-bit types. In memory each takes a byte, which holds its value as int8 or uint8 would.
enum class Int4 : int8_t {};
enum class UInt4 : uint8_t {};

/// The C++ type of each dtype, in the order of the enumeration.
using ElementTypes = std::tuple<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t, uint8_t,
                                uint16_t, uint32_t, uint64_t, bool, Int4, UInt4>;
inline constexpr size_t dtype_count = std::tuple_size_v<ElementTypes>;

template <class T, size_t Index = 0>
consteval DType dtype_of() {
  if constexpr (std::is_same_v<T, std::tuple_element_t<Index, ElementTypes>>) {
    return static_cast<DType>(Index);
  } else {
    return dtype_of<T, Index + 1>();
  }
}

/// The size of one element in bytes.
constexpr int64_t size_of(DType dtype) {
  constexpr int64_t sizes[dtype_count] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 1};
  return sizes[static_cast<size_t>(dtype)];
}

/// NumPy's name for the dtype.
std::string_view format_as(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// Converts from and to ONNX's `TensorProto.DataType`. Types that the engine lacks are refused by name.
DType dtype_from_onnx(int64_t code);
int onnx_code(DType dtype);

using DTypeSet = EnumSet<DType>;

namespace dtypes {
inline constexpr DTypeSet halves{DType::float16, DType::bfloat16};
inline constexpr DTypeSet floats{DType::float32, DType::float64};
inline constexpr DTypeSet signed_integers{DType::int8, DType::int16, DType::int32, DType::int64};
inline constexpr DTypeSet unsigned_integers{DType::uint8, DType::uint16, DType::uint32, DType::uint64};
inline constexpr DTypeSet integers = signed_integers | unsigned_integers;
inline constexpr DTypeSet booleans{DType::boolean};
inline constexpr DTypeSet nibbles{DType::int4, DType::uint4};
inline constexpr DTypeSet numbers = floats | integers;
inline constexpr DTypeSet all = numbers | halves | booleans | nibbles;
}  // namespace dtypes

[[noreturn]] void refuse_dtype(DType dtype);

/// Calls `body.template operator()<T>()` for the C++ type of `dtype`, which must be in `Allowed`.
template <DTypeSet Allowed, size_t Index = 0, class Body>
void dispatch(DType dtype, Body&& body) {
  if constexpr (Index == dtype_count) {
    refuse_dtype(dtype);
  } else {
    if constexpr (Allowed.contains(static_cast<DType>(Index))) {
      if (dtype == static_cast<DType>(Index)) {
        body.template operator()<std::tuple_element_t<Index, ElementTypes>>();
        return;
      }
    }
    dispatch<Allowed, Index + 1>(dtype, body);
  }
}

/// Like `dispatch`, for code that only moves elements: `T` is the unsigned integer of the same size.
template <class Body>
void dispatch_size(int64_t element_size, Body&& body) {
  const DType same_size = element_size == 1   ? DType::uint8
                          : element_size == 2 ? DType::uint16
                          : element_size == 4 ? DType::uint32
                                              : DType::uint64;
  dispatch<dtypes::unsigned_integers>(same_size, body);
}

}  // namespace actorflow
