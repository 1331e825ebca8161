#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <tuple>

#include "engine/enum_set.hpp"

namespace actorflow {

/// Sequences, maps and optionals have dtypes too, which follow these (engine/tensor/containers.hpp).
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
  int2,
  uint2,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float4_e2m1fn,
  string,
};

/// Storage for fp16 and bf16. They have no arithmetic: `cast` widens them first.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

/// Storage for the integers of 4 and 2 bits. In memory each takes a byte, which holds its value as int8 or
/// uint8 would.
enum class Int4 : int8_t {};
enum class UInt4 : uint8_t {};
enum class Int2 : int8_t {};
enum class UInt2 : uint8_t {};

/// Storage for the floats of 8 and 4 bits. They have no arithmetic either.
template <DType>
struct SmallFloat {
  uint8_t bits;
};

/// An element of a string tensor (engine/tensor/strings.hpp). With all bits zero it is the empty string.
struct String {
  const char* stored = nullptr;
};

/// The C++ type of each dtype, in the order of the enumeration.
using ElementTypes = std::tuple<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t, uint8_t,
                                uint16_t, uint32_t, uint64_t, bool, Int4, UInt4, Int2, UInt2,
                                SmallFloat<DType::float8_e4m3fn>, SmallFloat<DType::float8_e4m3fnuz>,
                                SmallFloat<DType::float8_e5m2>, SmallFloat<DType::float8_e5m2fnuz>,
                                SmallFloat<DType::float8_e8m0fnu>, SmallFloat<DType::float4_e2m1fn>, String>;
inline constexpr size_t dtype_count = std::tuple_size_v<ElementTypes>;
/// The dtypes of containers start here.
inline constexpr size_t dtype_limit = 32;
static_assert(dtype_count <= dtype_limit);

constexpr bool is_container(DType dtype) { return static_cast<size_t>(dtype) >= dtype_limit; }
/// Whether its elements refer to other memory. Such a tensor is row-major, on the host, and in no arena.
constexpr bool holds_objects(DType dtype) { return dtype >= DType::string; }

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
  constexpr int64_t sizes[dtype_count] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8,
                                          1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 8};
  return sizes[static_cast<size_t>(holds_objects(dtype) ? DType::string : dtype)];
}

/// The size of one element in an ONNX file, where those of less than a byte share one.
int64_t bits_of(DType dtype);

/// NumPy's name for the dtype, or one such as `sequence<float32>`.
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
inline constexpr DTypeSet narrow_integers = nibbles | DTypeSet{DType::int2, DType::uint2};
inline constexpr DTypeSet small_floats{DType::float8_e4m3fn,   DType::float8_e4m3fnuz, DType::float8_e5m2,
                                       DType::float8_e5m2fnuz, DType::float8_e8m0fnu,  DType::float4_e2m1fn};
inline constexpr DTypeSet any_floats = floats | halves | small_floats;
inline constexpr DTypeSet strings{DType::string};
inline constexpr DTypeSet numbers = floats | integers;
/// Those of all tensors.
inline constexpr DTypeSet all = any_floats | integers | narrow_integers | booleans | strings;
/// Those of all sequences, maps and optionals.
inline constexpr DTypeSet containers = [] {
  DTypeSet set;
  set.bits = ~uint64_t{0} << dtype_limit;
  return set;
}();
}  // namespace dtypes

[[noreturn]] void refuse_dtype(DType dtype);

/// Calls `body.template operator()<T>()` for the C++ type of `dtype`, which must be in `Allowed`.
template <DTypeSet Allowed, size_t Index = 0, class Body>
void dispatch(DType dtype, Body&& body) {
  if constexpr ((Allowed.bits >> Index) == 0) {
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
