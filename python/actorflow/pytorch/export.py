"""From a PyTorch module to an ONNX model that trains and evaluates as the module does."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from unittest import mock

import onnx
import torch
import torch.utils.checkpoint

from ..errors import Error
from .call import Call
from .check import check, export_mode
from .file import with_both_modes, with_tensors
from .graph import Axes, Exporter
from .state import Tensors, attributes_restored, first_names, put, restored, stored_tensors, trained_names
from .tracing import refuse_hooks

OLDEST_TORCH = "2.9"
OpenAxes = int | Sequence[int] | Mapping[str, int | Sequence[int]]


def export(module: torch.nn.Module, example: object, open_axes: OpenAxes) -> onnx.ModelProto:
    if torch.__version__ < OLDEST_TORCH:
        raise Error(f"from_torch needs torch {OLDEST_TORCH} or later, and this is {torch.__version__}")
    refuse_hooks(module)
    if any(tensor.is_meta for tensor in module.parameters()):
        return _export_shapes(module, example, open_axes)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng([]),
        restored(module),
        _without_checkpoints(),
    ):
        for tensor in stored_tensors(module).values():
            tensor.data = _widened(tensor.data)
        if not module.training:  # One that is in training mode keeps the modes of its parts.
            module.train()
        call = Call(module, example)
        call.inputs = {name: _widened(tensor) for name, tensor in call.inputs.items()}
        exporter = Exporter(call, _axes_by_input(call.inputs, open_axes))
        training, evaluation = (export_mode(exporter, trains) for trains in (True, False))
        check([training, evaluation])
        return with_both_modes(
            training.graph, evaluation.graph, stored_tensors(module), trained_names(module)
        )


def _export_shapes(module: torch.nn.Module, example: object, open_axes: OpenAxes) -> onnx.ModelProto:
    """A module on the meta device cannot run, so it is not checked, and it has only its training mode.

    Constants that it made there would lose their values. So it is traced on memory that nothing touches.
    """
    shapes = {name: _widened(tensor.to("meta")) for name, tensor in stored_tensors(module).items()}
    trained = trained_names(module)
    with torch.device("cpu"), torch.enable_grad(), attributes_restored(module), _without_checkpoints():
        blanks = {name: torch.empty_like(tensor, device="cpu") for name, tensor in shapes.items()}
        blanks |= {
            name: torch.nn.Parameter(blanks[name], name in trained) for name, _ in module.named_parameters()
        }
        for name, first in first_names(module).items():
            put(module, name, blanks[first])
        call = Call(module.train(), example)
        call.inputs = {
            name: torch.zeros_like(_widened(one), device="cpu") for name, one in call.inputs.items()
        }
        graph = Exporter(call, _axes_by_input(call.inputs, open_axes)).graph([], trains=True)
    return with_tensors(graph, shapes, trained)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """The engine keeps master weights in float32, and its `precision` lowers the arithmetic."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


@contextlib.contextmanager
def _without_checkpoints() -> Iterator[None]:
    """`torch.utils.checkpoint` changes no result, and what is computed twice is the trainer's choice.

    Modules import its function by name, so the two ways in which that works are replaced instead.
    """
    source = torch.utils.checkpoint
    with (
        mock.patch.object(source.CheckpointFunction, "apply", lambda run, _, *args: run(*args)),
        mock.patch.object(source, "_checkpoint_without_reentrant_generator", lambda *_, **__: (yield)),
    ):
        yield


def _axes_by_input(inputs: Tensors, given: OpenAxes) -> Axes:
    if isinstance(given, Mapping) and (unknown := given.keys() - inputs.keys()):
        raise Error(f"open_axes names '{min(unknown)}', but the inputs are {list(inputs)}")
    axes = {}
    for name, tensor in inputs.items():
        listed = given.get(name, ()) if isinstance(given, Mapping) else given
        wanted = [listed] if isinstance(listed, int) else listed
        axes[name] = sorted({0, *(axis % tensor.ndim for axis in wanted if axis < tensor.ndim)})
    return axes
