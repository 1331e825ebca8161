"""To and from PyTorch, which is imported only once one of these is called."""

import pathlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, overload

import numpy as np

from ..dumping import Path
from ..errors import Error
from ..model_file import save_model
from ..records import Array

if TYPE_CHECKING:
    import torch

    from .export import OpenAxes


@overload
def from_torch(module: "torch.nn.Module", example: object, *, open_axes: "OpenAxes" = ()) -> bytes: ...
@overload
def from_torch(
    module: "torch.nn.Module", example: object, path: Path, *, open_axes: "OpenAxes" = ()
) -> pathlib.Path: ...
def from_torch(
    module: "torch.nn.Module", example: object, path: Path | None = None, *, open_axes: "OpenAxes" = ()
) -> bytes | pathlib.Path:
    """Exports a module for training, as the bytes of an ONNX model or to a file. The module stays as it is.

    `example` is what the module is called with: a tensor, a tuple of arguments or a mapping of keywords.
    Axis 0 of each tensor is the batch, and is left open. So are `open_axes`, of every input or by name.
    """
    from .export import export

    model = export(module, example, open_axes)
    if path is None:
        return bytes(model.SerializeToString())
    save_model(model, path)
    return pathlib.Path(path)


def load_weights(module: "torch.nn.Module", weights: Mapping[str, Array] | Path) -> None:
    """Copies a trainer's weights, or those in the folder that it saved, into the module that was exported."""
    import torch

    if not isinstance(weights, Mapping):
        with np.load(pathlib.Path(weights) / "checkpoint.npz") as saved:
            weights = {name: saved[name] for name in saved if "::" not in name and name != "checkpoint.json"}
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors |= dict(module.named_buffers(remove_duplicate=False))
    for name, array in weights.items():
        if name not in tensors or tuple(tensors[name].shape) != array.shape:
            raise Error(f"the module has no tensor '{name}' of shape {list(array.shape)}")
    with torch.no_grad():
        for name, array in weights.items():
            tensors[name].copy_(torch.from_numpy(array))
