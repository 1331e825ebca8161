// Tensors from and to Python's arrays.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "api/model.hpp"

namespace actorflow::python {

namespace nb = nanobind;

void import_numpy();

/// Keeps alive what borrowed tensors point into.
using Lenders = std::vector<nb::object>;

/// Reads a NumPy array, a DLPack tensor or what `numpy.asarray` takes. It is read in place if it is
/// contiguous, aligned and in the machine's byte order. The dtype never changes.
Tensor borrow_tensor(nb::handle array, Lenders& lenders);
Tensor copy_tensor(nb::handle array);

/// The same for a mapping from names to arrays. An input that is declared as a container is read as one.
Inputs borrow_inputs(nb::handle arrays, Lenders& lenders, std::span<const TensorInfo> declared = {});
Inputs copy_inputs(nb::handle arrays, std::span<const TensorInfo> declared = {});

/// A NumPy array that shares the tensor's memory, and keeps it alive. On the GPU, a DeviceArray.
/// Strings and containers are copied into Python objects.
nb::object to_array(const Tensor& tensor);
nb::object to_device_array(const Tensor& tensor);

nb::object to_numpy_dtype(DType dtype);
nb::dlpack::dtype to_dlpack_dtype(DType dtype);
/// Takes what `numpy.dtype` takes.
DType from_numpy_dtype(nb::handle dtype);

}  // namespace actorflow::python
