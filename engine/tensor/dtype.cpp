#include "engine/tensor/dtype.hpp"

#include <algorithm>
#include <array>

#include "engine/check.hpp"
#include "engine/tensor/containers.hpp"

namespace actorflow {
namespace {

constexpr std::array<std::string_view, dtype_count> names = {"float32",
                                                             "float64",
                                                             "float16",
                                                             "bfloat16",
                                                             "int8",
                                                             "int16",
                                                             "int32",
                                                             "int64",
                                                             "uint8",
                                                             "uint16",
                                                             "uint32",
                                                             "uint64",
                                                             "bool",
                                                             "int4",
                                                             "uint4",
                                                             "int2",
                                                             "uint2",
                                                             "float8_e4m3fn",
                                                             "float8_e4m3fnuz",
                                                             "float8_e5m2",
                                                             "float8_e5m2fnuz",
                                                             "float8_e8m0fnu",
                                                             "float4_e2m1fn",
                                                             "string"};

// Indexed by TensorProto.DataType.
constexpr auto onnx_names = std::to_array<std::string_view>({"undefined",
                                                             "float32",
                                                             "uint8",
                                                             "int8",
                                                             "uint16",
                                                             "int16",
                                                             "int32",
                                                             "int64",
                                                             "string",
                                                             "bool",
                                                             "float16",
                                                             "float64",
                                                             "uint32",
                                                             "uint64",
                                                             "complex64",
                                                             "complex128",
                                                             "bfloat16",
                                                             "float8_e4m3fn",
                                                             "float8_e4m3fnuz",
                                                             "float8_e5m2",
                                                             "float8_e5m2fnuz",
                                                             "uint4",
                                                             "int4",
                                                             "float4_e2m1fn",
                                                             "float8_e8m0fnu",
                                                             "uint2",
                                                             "int2"});

// By a dtype's number, and empty where that is no dtype.
const std::vector<std::string>& container_names() {
  static const std::vector<std::string> all = [] {
    std::vector<std::string> list(UINT8_MAX + 1);
    for (size_t number = dtype_limit; number < list.size(); ++number) {
      if (number % dtype_limit < dtype_count) list[number] = container_name(static_cast<DType>(number));
    }
    return list;
  }();
  return all;
}

size_t position(const auto& list, std::string_view name) {
  return std::ranges::find(list, name) - list.begin();
}

}  // namespace

int64_t bits_of(DType dtype) {
  if (dtypes::nibbles.contains(dtype) || dtype == DType::float4_e2m1fn) return 4;
  return dtypes::narrow_integers.contains(dtype) ? 2 : 8 * size_of(dtype);
}

std::string_view format_as(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  return is_container(dtype) ? std::string_view(container_names()[number]) : names[number];
}

std::optional<DType> dtype_named(std::string_view name) {
  if (const size_t number = position(names, name); number < dtype_count) return static_cast<DType>(number);
  const size_t number = position(container_names(), name);
  if (name.empty() || number == container_names().size()) return std::nullopt;
  return static_cast<DType>(number);
}

DType dtype_from_onnx(int64_t code) {
  check<Unsupported>(code >= 0 && code < std::ssize(onnx_names), "ONNX data type {} is not supported", code);
  const auto dtype = dtype_named(onnx_names[code]);
  check<Unsupported>(dtype.has_value(), "type {} is not supported", onnx_names[code]);
  return *dtype;
}

int onnx_code(DType dtype) {
  check(!is_container(dtype), "expected a tensor, got a {}", dtype);
  return static_cast<int>(position(onnx_names, format_as(dtype)));
}

void refuse_dtype(DType dtype) { fail<Unsupported>("{} is not supported here", dtype); }

}  // namespace actorflow
