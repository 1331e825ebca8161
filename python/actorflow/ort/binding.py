"""`IOBinding`: the inputs and outputs of a run, named ahead of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ..records import Array
from . import errors
from .options import RunOptions
from .values import OrtValue, array_at, check_on_cpu, copy_into

if TYPE_CHECKING:
    from .session import InferenceSession


class IOBinding:
    """Inputs are read in place. An output that has a buffer is copied into it when the run ends."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        # None for an output that gets new memory in each run.
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        self._session._check_input_name(name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_on_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_on_cpu(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output's buffer needs an element_type and a shape")
        else:
            self._bind_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [buffer or self._results.get(name, OrtValue(None)) for name, buffer in self._buffers.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Memory on the CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """A run returns only when its outputs are written."""

    def _bind_output(self, name: str, buffer: OrtValue | None) -> None:
        self._session._check_output_name(name)
        self._buffers[name] = buffer
        self._results.pop(name, None)

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._buffers:
            raise errors.InvalidArgument("no output is bound")
        results: list[Array] = self._session.run(list(self._buffers), self._inputs, run_options)
        for (name, buffer), result in zip(self._buffers.items(), results, strict=True):
            if buffer is None:
                self._results[name] = OrtValue(result)
            else:
                copy_into(buffer.numpy(), result, f"output '{name}'")
