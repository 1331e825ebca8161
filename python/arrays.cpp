// All use of NumPy's C interface is in this file.
#include "python/arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <numpy/arrayobject.h>

#include <array>

#include "engine/check.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/tensor/padded_strings.hpp"
#include "engine/tensor/strided.hpp"
#include "python/objects.hpp"

namespace actorflow::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Spelling {
  int numpy;
  Code dlpack;
};

// The first dtypes, in their order. Those for which NumPy has no number come from ml_dtypes.
constexpr auto spellings = std::to_array<Spelling>({
    {NPY_FLOAT32, Code::Float},
    {NPY_FLOAT64, Code::Float},
    {NPY_FLOAT16, Code::Float},
    {NPY_NOTYPE, Code::Bfloat},
    {NPY_INT8, Code::Int},
    {NPY_INT16, Code::Int},
    {NPY_INT32, Code::Int},
    {NPY_INT64, Code::Int},
    {NPY_UINT8, Code::UInt},
    {NPY_UINT16, Code::UInt},
    {NPY_UINT32, Code::UInt},
    {NPY_UINT64, Code::UInt},
    {NPY_BOOL, Code::Bool},
    {NPY_NOTYPE, Code::Int},
    {NPY_NOTYPE, Code::UInt},
});

nb::object owned(void* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }
PyArray_Descr* as_descriptor(nb::handle object) { return reinterpret_cast<PyArray_Descr*>(object.ptr()); }

DType dtype_described(PyArray_Descr* descriptor) {
  for (size_t index = 0; index < spellings.size(); ++index) {
    if (spellings[index].numpy == descriptor->type_num) return static_cast<DType>(index);
  }
  const auto name = nb::cast<std::string>(nb::handle(reinterpret_cast<PyObject*>(descriptor)).attr("name"));
  if (PyDataType_ISSTRING(descriptor) || descriptor->type_num == NPY_OBJECT) return DType::string;
  const auto dtype = dtype_named(name);
  if (!dtype) fail<Unsupported>("the dtype {} is not supported", name);
  return *dtype;
}

DType dtype_described(nb::dlpack::dtype type) {
  for (size_t index = 0; index < spellings.size() && type.lanes == 1; ++index) {
    const auto dtype = static_cast<DType>(index);
    if (static_cast<Code>(type.code) == spellings[index].dlpack && type.bits == 8 * size_of(dtype))
      return dtype;
  }
  fail<Unsupported>("the DLPack dtype of code {} and {} bits is not supported", type.code, type.bits);
}

Tensor borrow_numpy(nb::handle object, Lenders& lenders) {
  const bool is_plain = PyArray_Check(object.ptr()) && PyArray_ISCARRAY_RO(as_array(object));
  constexpr int plain = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
  PyArrayObject* array = as_array(lenders.emplace_back(
      is_plain ? nb::borrow(object)
               : owned(PyArray_CheckFromAny(object.ptr(), nullptr, 0, 0, plain, nullptr))));
  const npy_intp* sizes = PyArray_DIMS(array);
  Shape shape(sizes, sizes + PyArray_NDIM(array));
  const int number = PyArray_TYPE(array);
  if (number == NPY_OBJECT && shape.empty() && !PyArray_Check(object.ptr()))
    fail<Unsupported>("this {} object is not an array", nb::inst_name(object).c_str());
  if (number == NPY_OBJECT) return strings_from_objects(static_cast<PyObject**>(PyArray_DATA(array)), shape);
  if (number == NPY_VSTRING) return borrow_numpy(lenders.back().attr("astype")("O"), lenders);
  if (PyTypeNum_ISSTRING(number)) {
    const DType unit = number == NPY_UNICODE ? DType::uint32 : DType::uint8;
    shape.push_back(PyArray_ITEMSIZE(array) / size_of(unit));
    return unpad_strings({Form{unit, {}}, std::move(shape), PyArray_DATA(array)});
  }
  Tensor view(Form{dtype_described(PyArray_DESCR(array)), {}}, std::move(shape), PyArray_DATA(array));
  if (!dtypes::narrow_integers.contains(view.dtype())) return view;
  // ml_dtypes writes zeros above the value's bits, and ignores what it finds there.
  Tensor copy = view.clone();
  extend_nibbles(copy);
  return copy;
}

bool is_on_cuda(nb::handle object) {
  return nb::hasattr(object, "__dlpack_device__") &&
         nb::int_(object.attr("__dlpack_device__")()[0]).equal(nb::int_(int{nb::device::cuda::value}));
}

// Not through NumPy, which would refuse bfloat16.
Tensor borrow_dlpack(nb::handle object, Lenders& lenders) {
  using Foreign = nb::ndarray<nb::ro>;
  auto foreign = std::make_unique<Foreign>();
  // Stream 1 is CUDA's default one. Its owner has that wait for the tensor, and a run waits for that.
  const bool is_there = is_on_cuda(object);
  const nb::object source = is_there ? object.attr("__dlpack__")(nb::arg("stream") = 1) : nb::borrow(object);
  if (!nb::try_cast(source, *foreign, false) ||
      (!is_there && foreign->device_type() != nb::device::cpu::value)) {
    fail("this {} does not offer memory on the CPU or on a CUDA device through DLPack",
         nb::inst_name(object).c_str());
  }
  if (is_there) gpu(foreign->device_id());
  const Shape shape(foreign->shape_ptr(), foreign->shape_ptr() + foreign->ndim());
  const Strides strides(foreign->stride_ptr(), foreign->stride_ptr() + foreign->ndim());
  Tensor view(Form{dtype_described(foreign->dtype()), {}, is_there ? Device::cuda : Device::host}, shape,
              const_cast<void*>(foreign->data()));
  lenders.push_back(
      nb::capsule(foreign.release(), [](void* held) noexcept { delete static_cast<Foreign*>(held); }));

  const Strides packed = row_major_strides(shape);
  const int64_t size = size_of(view.dtype());
  bool is_plain = reinterpret_cast<uintptr_t>(view.bytes()) % size == 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    is_plain &= shape[axis] == 1 || strides[axis] == packed[axis];
  if (is_plain && view.count() != 0) return view;
  check(!is_there || view.count() == 0, "a tensor on the GPU must be contiguous");
  Tensor copy(view.form(), shape);
  if (copy.count() != 0) copy_strided(copy.bytes(), packed, view.bytes(), strides, shape, size);
  return copy;
}

nb::object to_object_array(const Tensor& strings) {
  nb::object array =
      owned(PyArray_SimpleNew(static_cast<int>(strings.rank()), strings.shape().data(), NPY_OBJECT));
  auto** objects = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (String element : strings.values<String>()) *objects++ = to_python_string(element).release().ptr();
  return array;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Tensor borrow_tensor(nb::handle array, Lenders& lenders) {
  const bool is_foreign = !PyArray_Check(array.ptr()) && nb::hasattr(array, "__dlpack__");
  return is_foreign ? borrow_dlpack(array, lenders) : borrow_numpy(array, lenders);
}

Tensor copy_tensor(nb::handle array) {
  Lenders lenders;
  return borrow_tensor(array, lenders).clone();
}

Inputs borrow_inputs(nb::handle arrays, Lenders& lenders, std::span<const TensorInfo> declared) {
  const bool is_dict = nb::isinstance<nb::dict>(arrays);
  if (!is_dict && !nb::hasattr(arrays, "keys"))
    nb::raise_type_error("the inputs must be a mapping from names to arrays, not %s",
                         nb::inst_name(arrays).c_str());
  const auto dict = nb::borrow<nb::dict>(
      is_dict ? nb::borrow(arrays) : nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(arrays));
  Inputs inputs;
  for (const auto& [key, array] : dict) {
    std::string name;
    if (!nb::try_cast(key, name))
      nb::raise_type_error("an input's name must be a str, not %s", nb::repr(key).c_str());
    Tensor tensor = in_context([&] { return fmt::format("input '{}'", name); },
                               [&] {
                                 const auto info =
                                     std::ranges::find_if(declared, [&](const TensorInfo& each) {
                                       return is_container(each.dtype) && each.name == name;
                                     });
                                 return info == declared.end() ? borrow_tensor(array, lenders)
                                                               : container_from_python(array, info->dtype);
                               });
    inputs.emplace(std::move(name), std::move(tensor));
  }
  return inputs;
}

Inputs copy_inputs(nb::handle arrays, std::span<const TensorInfo> declared) {
  Lenders lenders;
  Inputs inputs = borrow_inputs(arrays, lenders, declared);
  for (auto& [name, tensor] : inputs) {
    if (!tensor.owner()) tensor = tensor.clone();
  }
  return inputs;
}

nb::object to_array(const Tensor& tensor) {
  if (is_on_gpu(tensor)) return to_device_array(tensor);
  if (is_container(tensor.dtype())) return container_to_python(tensor);
  if (tensor.dtype() == DType::string) return to_object_array(tensor);
  if (dtypes::narrow_integers.contains(tensor.dtype()))
    return to_array(as_bytes(tensor)).attr("astype")(to_numpy_dtype(tensor.dtype()));
  using Owner = std::shared_ptr<const void>;
  nb::object array = owned(PyArray_NewFromDescr(
      &PyArray_Type, as_descriptor(to_numpy_dtype(tensor.dtype()).release()), static_cast<int>(tensor.rank()),
      tensor.shape().data(), nullptr, tensor.bytes(), NPY_ARRAY_CARRAY, nullptr));
  nb::capsule owner(new Owner(tensor.owner()), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::object to_numpy_dtype(DType dtype) {
  if (holds_objects(dtype)) {
    nb::dict metadata;
    metadata["holds"] = std::string(format_as(dtype));
    return nb::module_::import_("numpy").attr("dtype")("O", nb::arg("metadata") = metadata);
  }
  if (const auto index = static_cast<size_t>(dtype);
      index < spellings.size() && spellings[index].numpy != NPY_NOTYPE)
    return owned(PyArray_DescrFromType(spellings[index].numpy));
  return nb::module_::import_("numpy").attr("dtype")(
      nb::module_::import_("ml_dtypes").attr(std::string(format_as(dtype)).c_str()));
}

nb::dlpack::dtype to_dlpack_dtype(DType dtype) {
  return {static_cast<uint8_t>(spellings[static_cast<size_t>(dtype)].dlpack),
          static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType from_numpy_dtype(nb::handle dtype) {
  nb::module_::import_("ml_dtypes");  // It teaches NumPy the names of its dtypes.
  return dtype_described(as_descriptor(nb::module_::import_("numpy").attr("dtype")(dtype)));
}

}  // namespace actorflow::python
