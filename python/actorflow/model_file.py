"""Writes an ONNX model as the engine writes its own."""

from typing import TYPE_CHECKING

from . import _native
from .dumping import Path

if TYPE_CHECKING:
    import onnx

MAX_INLINE_BYTES = 1800 << 20
MIN_EXTERNAL_BYTES = 1024
PAGE_BYTES = 4096


def save_model(model: "onnx.ModelProto", path: Path) -> None:
    """A model that is too large for one file gives up its initializers' data to another beside it."""
    file = _native.ModelFile(path)
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_INLINE_BYTES:
        data = _move_data_out(model, path)
        file.write(model.SerializeToString())
        data.publish()
    else:
        file.write(model.SerializeToString())
    file.publish()


def _move_data_out(model: "onnx.ModelProto", path: Path) -> _native.ModelFile:
    from onnx.external_data_helper import set_external_data

    beside = _native.external_data_file(path)
    data, offset = _native.ModelFile(beside), 0
    for tensor in model.graph.initializer:
        if len(raw := tensor.raw_data) < MIN_EXTERNAL_BYTES:
            continue
        set_external_data(tensor, beside.name, offset, len(raw))
        tensor.ClearField("raw_data")
        padding = bytes(-len(raw) % PAGE_BYTES)
        data.write(raw)
        data.write(padding)
        offset += len(raw) + len(padding)
    return data
