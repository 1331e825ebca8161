"""Element types, as ONNX numbers and spells them and as NumPy does."""

from typing import TYPE_CHECKING, Any

import ml_dtypes  # noqa: F401  (It teaches NumPy the names of its dtypes.)
import numpy as np
from numpy.typing import DTypeLike

from . import errors

if TYPE_CHECKING:
    import torch

# In the order of `TensorProto.DataType`, which starts at 1.
_NUMPY_NAMES = {
    "float": "float32",
    **{name: name for name in ("uint8", "int8", "uint16", "int16", "int32", "int64")},
    "string": "object",
    "bool": "bool",
    "float16": "float16",
    "double": "float64",
    **{name: name for name in ("uint32", "uint64", "complex64", "complex128", "bfloat16")},
    **{f"float8{bits}": f"float8_{bits}" for bits in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "uint4": "uint4",
    "int4": "int4",
    "float4e2m1": "float4_e2m1fn",
    "float8e8m0": "float8_e8m0fnu",
    "uint2": "uint2",
    "int2": "int2",
}
_DTYPES = {f"tensor({onnx})": np.dtype(numpy) for onnx, numpy in _NUMPY_NAMES.items()}
_TYPES = {dtype: name for name, dtype in _DTYPES.items()}
_BY_NUMBER = dict(enumerate(_DTYPES.values(), 1))


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From ONNX's number for a type, or from what `numpy.dtype` takes."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _BY_NUMBER:
        raise errors.InvalidArgument(f"{element_type} is not one of ONNX's element types")
    return _BY_NUMBER[element_type]


def dtype_in(onnx_type: str) -> np.dtype[Any] | None:
    """The dtype of a type such as `tensor(float)`. None for a sequence, a map or an optional."""
    return _DTYPES.get(onnx_type)


def tensor_type(dtype: np.dtype[Any]) -> str:
    """Such as `tensor(float)`."""
    if dtype.kind in "UST":
        return "tensor(string)"
    return _TYPES.get(dtype.newbyteorder("="), f"tensor({dtype})")


def onnx_number(dtype: np.dtype[Any]) -> int:
    return list(_DTYPES).index(tensor_type(dtype)) + 1


class TypeHelper:
    """The part of `onnxruntime.transformers.io_binding_helper` that Optimum needs to run a model."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        scalar: type[Any] = _DTYPES[ort_type].type
        return scalar

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> "torch.dtype":
        import torch

        dtype: torch.dtype = getattr(torch, _DTYPES[ort_type].name)
        return dtype
