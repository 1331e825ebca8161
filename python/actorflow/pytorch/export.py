"""From a PyTorch module to an ONNX model that trains and evaluates as the module does."""

from collections.abc import Mapping, Sequence

import onnx
import torch

from ..errors import Error
from .call import Call
from .check import check, export_mode
from .file import with_both_modes
from .graph import Axes, Exporter
from .state import Tensors, restored, stored_tensors, trained_names
from .tracing import refuse_hooks

OLDEST_TORCH = "2.9"
OpenAxes = int | Sequence[int] | Mapping[str, int | Sequence[int]]


def export(module: torch.nn.Module, example: object, open_axes: OpenAxes) -> onnx.ModelProto:
    if torch.__version__ < OLDEST_TORCH:
        raise Error(f"from_torch needs torch {OLDEST_TORCH} or later, and this is {torch.__version__}")
    refuse_hooks(module)
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]), restored(module):
        if not module.training:  # One that is in training mode keeps the modes of its parts.
            module.train()
        call = Call(module, example)
        exporter = Exporter(call, _axes_by_input(call.inputs, open_axes))
        training, evaluation = (export_mode(exporter, trains) for trains in (True, False))
        check([training, evaluation])
        return with_both_modes(
            training.graph, evaluation.graph, stored_tensors(module), trained_names(module)
        )


def _axes_by_input(inputs: Tensors, given: OpenAxes) -> Axes:
    if isinstance(given, Mapping) and (unknown := given.keys() - inputs.keys()):
        raise Error(f"open_axes names '{min(unknown)}', but the inputs are {list(inputs)}")
    axes = {}
    for name, tensor in inputs.items():
        listed = given.get(name, ()) if isinstance(given, Mapping) else given
        wanted = [listed] if isinstance(listed, int) else listed
        axes[name] = sorted({0, *(axis % tensor.ndim for axis in wanted if axis < tensor.ndim)})
    return axes
