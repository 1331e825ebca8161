"""To and from PyTorch, which is imported only once one of these is called."""

import json
import pathlib
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from ..comparing import DiffReport, diff, dumped_run
from ..dump_reader import open_dump
from ..dumping import Path
from ..engine import ModelOptions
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


def diff_torch(
    model: Path | bytes,
    module: "torch.nn.Module",
    example: object,
    *,
    tolerance: float | None = None,
    **options: Unpack[ModelOptions],
) -> DiffReport:
    """Compares a module in eval mode, side A, with an ONNX model of it, at each part that both have.

    `example` is as for `from_torch`, and the options are those of `Engine.load`.
    """
    from .call import Call
    from .layer_dump import as_array, write_layer_dump

    call = Call(module, example)
    tensors = {name: call.arguments[name] for name in call.inputs}
    inputs = [(name, as_array(tensor)) for name, tensor in tensors.items()]
    with dumped_run(model, partial(_by_models_names, inputs), options, interior=True) as (_, folder):
        ours = open_dump(folder / "ours").tensors(0, 0)
        theirs = write_layer_dump(folder / "theirs", call, tensors, ours)
        return diff(theirs, folder / "ours", tolerance=tolerance)


def _by_models_names(inputs: list[tuple[str, Array]], names: list[str]) -> Mapping[str, Array]:
    """An exporter may have renamed the arguments, and then keeps their order."""
    given = dict(inputs)
    if given.keys() >= set(names):
        return {name: given[name] for name in names}
    if len(given) != len(names):
        raise Error(f"the example has the tensors {list(given)}, but the model's inputs are {names}")
    return dict(zip(names, given.values(), strict=True))


def load_weights(module: "torch.nn.Module", weights: Mapping[str, Array] | Path) -> None:
    """Copies a trainer's weights, or those in the folder that it saved, into the module that was exported."""
    import torch

    if not isinstance(weights, Mapping):
        weights = _saved_weights(pathlib.Path(weights))
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors |= dict(module.named_buffers(remove_duplicate=False))
    for name, array in weights.items():
        if name not in tensors or tuple(tensors[name].shape) != array.shape:
            raise Error(f"the module has no tensor '{name}' of shape {list(array.shape)}")
    with torch.no_grad():
        for name, array in weights.items():
            tensors[name].copy_(torch.tensor(array))


def _saved_weights(path: pathlib.Path) -> dict[str, Array]:
    path = (path if path.is_file() else path / "checkpoint.npz").resolve()
    with np.load(path) as saved:
        if files := json.loads(saved["checkpoint.json"]).get("tensor_files"):
            folder, numbered = path.parent / files["folder"], enumerate(files["names"])
            return {name: np.load(folder / f"{i}.npy", "r") for i, name in numbered if "::" not in name}
        return {name: saved[name] for name in saved if "::" not in name and name != "checkpoint.json"}
