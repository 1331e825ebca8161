#include "engine/tensor/dtype.hpp"

#include <array>

#include "engine/check.hpp"

namespace actorflow {
namespace {

constexpr std::array<std::string_view, dtype_count> names = {
    "float32", "float64", "float16", "bfloat16", "int8", "int16", "int32", "int64",
    "uint8",   "uint16",  "uint32",  "uint64",   "bool", "int4",  "uint4"};

// Indexed by TensorProto.DataType.
constexpr auto onnx_names = std::to_array<std::string_view>(
    {"undefined",      "float32",  "uint8",        "int8",           "uint16",
     "int16",          "int32",    "int64",        "string",         "bool",
     "float16",        "float64",  "uint32",       "uint64",         "complex64",
     "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
     "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
     "uint2",          "int2"});

template <size_t N>
size_t position(const std::array<std::string_view, N>& list, std::string_view name) {
  size_t index = 0;
  while (index < N && list[index] != name) ++index;
  return index;
}

}  // namespace

std::string_view format_as(DType dtype) { return names[static_cast<size_t>(dtype)]; }

std::optional<DType> dtype_named(std::string_view name) {
  const size_t index = position(names, name);
  return index < dtype_count ? std::optional(static_cast<DType>(index)) : std::nullopt;
}

DType dtype_from_onnx(int64_t code) {
  check<Unsupported>(code >= 0 && code < std::ssize(onnx_names), "ONNX data type {} is not supported", code);
  const auto dtype = dtype_named(onnx_names[code]);
  check<Unsupported>(dtype.has_value(), "type {} is not supported", onnx_names[code]);
  return *dtype;
}

int onnx_code(DType dtype) { return static_cast<int>(position(onnx_names, format_as(dtype))); }

void refuse_dtype(DType dtype) { fail<Unsupported>("{} is not supported here", dtype); }

}  // namespace actorflow
