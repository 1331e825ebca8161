// Strings, sequences, maps and optionals as the Python values that ONNX Runtime takes and gives.
#pragma once

#include "python/arrays.hpp"

namespace actorflow::python {

/// A string tensor from so many objects. One that is neither `str` nor `bytes` counts as its `str()`.
Tensor strings_from_objects(PyObject* const* objects, Shape shape);
nb::object to_python_string(String element);

/// A container of the dtype from a list, a dict, a list of dicts, None, or what an optional holds.
Tensor container_from_python(nb::handle value, DType dtype);
nb::object container_to_python(const Tensor& container);

}  // namespace actorflow::python
