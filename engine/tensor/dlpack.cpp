#include "engine/tensor/dlpack.hpp"

#include <array>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/strided.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

// Of two dtypes with one code and one size, a tensor from outside takes the first.
constexpr auto dlpack_codes = std::to_array<std::pair<DType, DLDataTypeCode>>({
    {DType::float32, kDLFloat},
    {DType::float64, kDLFloat},
    {DType::float16, kDLFloat},
    {DType::bfloat16, kDLBfloat},
    {DType::int8, kDLInt},
    {DType::int16, kDLInt},
    {DType::int32, kDLInt},
    {DType::int64, kDLInt},
    {DType::uint8, kDLUInt},
    {DType::uint16, kDLUInt},
    {DType::uint32, kDLUInt},
    {DType::uint64, kDLUInt},
    {DType::boolean, kDLBool},
    {DType::int4, kDLInt},
    {DType::uint4, kDLUInt},
    {DType::int2, kDLInt},
    {DType::uint2, kDLUInt},
    {DType::float8_e4m3fn, kDLFloat8_e4m3fn},
    {DType::float8_e4m3fnuz, kDLFloat8_e4m3fnuz},
    {DType::float8_e5m2, kDLFloat8_e5m2},
    {DType::float8_e5m2fnuz, kDLFloat8_e5m2fnuz},
    {DType::float8_e8m0fnu, kDLFloat8_e8m0fnu},
    {DType::string, kDLOpaqueHandle},
});

DType dtype_from_dlpack(DLDataType type) {
  for (const auto& [dtype, code] : dlpack_codes) {
    if (type.code == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  fail<Unsupported>("the DLPack dtype of code {}, {} bits and {} lanes is not supported", type.code,
                    type.bits, type.lanes);
}

Tensor strings_from_pointers(const Tensor& pointers) {
  check(!is_on_gpu(pointers), "strings cannot be on the GPU");
  std::vector<std::string_view> texts;
  for (const char* text :
       std::span(reinterpret_cast<const char* const*>(pointers.bytes()), pointers.count())) {
    check(text != nullptr, "its string {} is NULL", texts.size());
    texts.emplace_back(text);
  }
  return make_strings(pointers.shape(), texts);
}

struct Exported {
  Tensor tensor;
  Shape shape;
  Strides strides;
  std::vector<std::string> texts;
  std::vector<const char*> pointers;
  DLManagedTensorVersioned managed{};  // NOLINT(*-invalid-enum-default-initialization): set before it is used
};

}  // namespace

std::optional<DLDataType> dlpack_dtype(DType dtype) {
  for (const auto& [listed, code] : dlpack_codes) {
    if (listed == dtype)
      return DLDataType{static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
  }
  return std::nullopt;
}

Tensor from_dlpack(const DLTensor& foreign) {
  const DLDeviceType device = foreign.device.device_type;
  check<Unsupported>(device == kDLCPU || device == kDLCUDA || device == kDLCUDAHost,
                     "its DLPack device is {}, but must be kDLCPU or kDLCUDA", static_cast<int>(device));
  check(foreign.ndim == 0 || (foreign.ndim > 0 && foreign.shape != nullptr), "it has no shape of {} axes",
        foreign.ndim);
  if (device == kDLCUDA) gpu(foreign.device.device_id);
  const Shape shape(foreign.shape, foreign.shape + foreign.ndim);
  const Form form{dtype_from_dlpack(foreign.dtype), {}, device == kDLCUDA ? Device::cuda : Device::host};
  if (stored_bytes(form, shape) == 0) return {form, shape};
  check(foreign.data != nullptr, "it has elements, but no data");
  if (form.dtype == DType::string) {
    DLTensor pointers = foreign;
    pointers.dtype.code = kDLUInt;
    return strings_from_pointers(from_dlpack(pointers));
  }
  Tensor view(form, shape, static_cast<std::byte*>(foreign.data) + foreign.byte_offset);

  const Strides packed = row_major_strides(shape);
  const Strides strides =
      foreign.strides == nullptr ? packed : Strides(foreign.strides, foreign.strides + foreign.ndim);
  const int64_t size = size_of(form.dtype);
  bool is_plain = reinterpret_cast<uintptr_t>(view.bytes()) % size == 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    is_plain &= shape[axis] == 1 || strides[axis] == packed[axis];
  if (is_plain) return view;
  check(!is_on_gpu(form), "a tensor on the GPU must be contiguous");
  Tensor copy(form, shape);
  copy_strided(copy.bytes(), packed, view.bytes(), strides, shape, size);
  return copy;
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  if (tensor.dtype() == DType::float4_e2m1fn) return to_dlpack(cast(tensor, DType::float32));
  const auto dtype = dlpack_dtype(tensor.dtype());
  if (!dtype) fail<Unsupported>("DLPack has no {}", tensor.dtype());
  const DLDevice device = is_on_gpu(tensor) ? DLDevice{kDLCUDA, gpu().ordinal()} : DLDevice{kDLCPU, 0};
  auto exported = std::make_unique<Exported>(tensor, tensor.shape(), row_major_strides(tensor.shape()));
  void* data = tensor.bytes();
  if (tensor.dtype() == DType::string) {
    for (std::string_view text : to_strings(tensor)) exported->texts.emplace_back(text);
    for (const std::string& text : exported->texts) exported->pointers.push_back(text.c_str());
    data = static_cast<void*>(exported->pointers.data());
  }
  exported->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = exported.get(),
      .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<Exported*>(self->manager_ctx); },
      .dl_tensor = {data, device, static_cast<int32_t>(tensor.rank()), *dtype, exported->shape.data(),
                    exported->strides.data(), 0}};
  return &exported.release()->managed;
}

}  // namespace actorflow
