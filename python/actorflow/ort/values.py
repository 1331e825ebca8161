"""`OrtValue`: an array, a list or a dict, as runs take and give them."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ..records import Array
from . import errors
from .element_types import dtype_of, onnx_number, tensor_type


def check_on_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.NotImplemented(
            f"memory on '{device_type}' cannot be bound or held in an OrtValue. Pass arrays on the CPU, or "
            "give tensors on the GPU to actorflow.Model.run"
        )


def array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    """A view of memory that the caller owns."""
    dtype = dtype_of(element_type)
    if dtype.kind in "OUST" or dtype.name.startswith(("int4", "uint4", "int2", "uint2", "float4")):
        raise errors.NotImplemented(f"a {tensor_type(dtype)} cannot be bound by its address")
    if any(size < 0 for size in shape):
        raise errors.InvalidArgument(f"the shape {list(shape)} has a negative size")
    if (size := math.prod(map(int, shape)) * dtype.itemsize) == 0:
        return np.empty(shape, dtype)
    if not address:
        raise errors.InvalidArgument(f"a buffer of shape {list(shape)} cannot be at the address 0")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


def copy_into(target: Array, source: Array, what: str) -> None:
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        raise errors.InvalidArgument(
            f"{what} is {source.dtype}{list(source.shape)}, "
            f"but its buffer is {target.dtype}{list(target.shape)}"
        )
    np.copyto(target, source)


def type_of(value: object) -> str:
    """ONNX's spelling of the type of what a run gives."""
    if isinstance(value, list):
        return f"seq({type_of(value[0]) if value else 'tensor(undefined)'})"
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        item = np.float32(item) if isinstance(item, float) else item
        return f"map({'string' if isinstance(key, str) else 'int64'},{type_of(item)})"
    return tensor_type(np.asarray(value).dtype)


class OrtValue:
    """A value on the CPU. One that is made from a contiguous array shares that array's memory."""

    __slots__ = ("_value",)

    def __init__(self, value: object) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        check_on_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Reads the array's bytes as another type, such as uint16 as bfloat16."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize or not data.flags.c_contiguous:
            raise errors.InvalidArgument(f"the array must be contiguous, with elements as large as {dtype}")
        array_at(data.ctypes.data, dtype, data.shape)  # Refuses the types that ONNX Runtime packs.
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        check_on_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:  # noqa: ANN401
        return cls(np.asarray(np.from_dlpack(data), order="C"))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise errors.InvalidArgument(f"this OrtValue is not a tensor, but a {self.data_type()}")
        return self._value

    def update_inplace(self, data: "Array | OrtValue") -> None:
        copy_into(self.numpy(), np.asarray(data), "the new value")

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_of(self._value)

    def element_type(self) -> int:
        return onnx_number(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **wishes: Any) -> object:  # noqa: ANN401
        return self.numpy().__dlpack__(**wishes)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
