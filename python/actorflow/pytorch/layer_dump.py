"""Dumps what each part of a PyTorch module returns, under the names that its ONNX model has for it."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..dump_reader import DumpedTensors, Record
from ..errors import Error
from ..records import Array
from ..reference_dump import write_dump
from .call import Call, tensors_in
from .state import Tensors


class Returned(NamedTuple):
    """One call of a part of the module, and the first tensor that it returned."""

    path: str
    array: Array
    alike: int
    """How many of the tensors that it returned have that shape."""
    takes_last: bool
    """Whether it was given what the call before it returned."""


def as_array(tensor: torch.Tensor) -> Array:
    plain = tensor.detach().cpu()
    return np.array((plain.float() if plain.dtype == torch.bfloat16 else plain).numpy())


def run_with_hooks(call: Call, inputs: Tensors) -> tuple[list[Returned], list[Array]]:
    """The calls in the order in which they end, and the outputs. The module is run in eval mode."""
    calls: list[Returned] = []
    last: list[torch.Tensor] = []

    def note(path: str, _: object, arguments: object, result: object) -> None:
        if returned := tensors_in(result):
            takes_last = any(given is one for given in tensors_in(arguments) for one in last)
            alike = sum(one.shape == returned[0].shape for one in returned)
            calls.append(Returned(path, as_array(returned[0]), alike, takes_last))
            last[:] = returned[:1]

    with contextlib.ExitStack() as undo, torch.no_grad():
        for path, part in call.module.named_modules():
            undo.callback(setattr, part, "training", part.training)
            if path:
                undo.enter_context(part.register_forward_hook(partial(note, path)))
        call.module.eval()
        return calls, [as_array(output) for output in call(inputs).values()]


def write_layer_dump(path: Path, call: Call, inputs: Tensors, ours: DumpedTensors) -> Path:
    calls, outputs = run_with_hooks(call, inputs)
    computed = [record for record in ours.records if record["source"] == "computed" and not record["trips"]]
    found = dict(_layers(call.module, calls, computed, ours))
    if not found and calls:
        raise Error("none of the model's nodes is in a part of this module; was it exported from another?")
    for name, array in zip(ours.manifest["outputs"], outputs, strict=False):
        if name in ours and ours.record(name)["shape"] == list(array.shape):
            found.setdefault(ours.record(name)["tensor"], (name, array))

    ports = [(record, ours.load(record)) for record in ours.records if record["source"] == "input"]
    for record in computed:
        if record["tensor"] in found:
            part, array = found[record["tensor"]]
            ports.append((record | {"node": part}, array))
    keys = ("tensor", "node", "op", "module", "io", "slot", "source")
    named = [({key: port[key] for key in keys if key in port}, array) for port, array in ports]
    head = {"net_name": "Net", "target": "pytorch", "iteration": 0, "quantized": False}
    types = {str(weight.dtype).removeprefix("torch.") for weight in call.module.parameters()}
    precision = next((name for name in ("bfloat16", "float16") if name in types), "float64")
    return write_dump(path, named, head | {"precision": precision})


def _layers(
    module: torch.nn.Module, calls: list[Returned], records: list[Record], ours: DumpedTensors
) -> Iterator[tuple[str, tuple[str, Array]]]:
    """Our tensor for each call. Of the calls that return one tensor, the innermost comes last."""
    parts = dict(module.named_modules())
    owners = _owners(parts, records)
    held = {path: [path == own or own.startswith(path + ".") for own in owners] for path in parts}
    repeats = Counter((one.path, one.array.shape) for one in calls)
    for place, returned in reversed(list(enumerate(calls))):
        array = returned.array
        # An exporter folds a batch norm into the convolution before it, which then gives the norm's result.
        for after in calls[place + 1 : place + 2]:
            is_norm = isinstance(parts[after.path], torch.nn.modules.batchnorm._BatchNorm)
            if is_norm and after.takes_last and not any(held[after.path]):
                array = after.array
        if candidates := _results(records, held[returned.path], array, returned.alike):
            # A part that is called twice, or whose nodes lie apart, has several.
            best = min(candidates, key=lambda record: _distance(ours.load(record), array))
            if len(candidates) >= repeats[returned.path, array.shape]:
                yield best["tensor"], (returned.path, array)


def _owners(parts: Mapping[str, torch.nn.Module], records: list[Record]) -> list[str]:
    """Each record's path within the module, which may have been exported inside a wrapper."""
    paths: list[str] = [record.get("module", "") for record in records]
    prefixes = Counter(
        path[:start]
        for path in set(paths)
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", path)))
        if path and path[start:] in parts
    )
    prefix = max(prefixes, key=lambda one: (prefixes[one], -len(one)), default="")
    inner = [path[len(prefix) :] if path.startswith(prefix) else "" for path in paths]
    return [_nearest_part(parts, path) for path in inner]


def _nearest_part(parts: Mapping[str, torch.nn.Module], path: str) -> str:
    """TorchScript calls the second use of `relu` `relu_1`, and names a shared part after its first place."""
    if path not in parts:
        path = re.sub(r"_\d+(?=\.|$)", "", path)
    if path in parts:
        return path
    while path and (path not in parts or not any(True for _ in parts[path].children())):
        path = path.rpartition(".")[0]
    return path


def _results(records: list[Record], is_held: list[bool], array: Array, count: int) -> list[Record]:
    """The last tensors of the array's shape and kind, in each stretch of the nodes that a part holds."""
    results: list[Record] = []
    for inside, stretch in itertools.groupby(zip(is_held, records, strict=True), key=lambda pair: pair[0]):
        alike = [
            record
            for _, record in stretch
            if inside
            and record["shape"] == list(array.shape)
            and ("float" in record["dtype"]) == (array.dtype.kind == "f")
        ]
        results += alike[-count:]
    return results


def _distance(a: Array, b: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(a.astype("d") - b.astype("d")), nan=np.inf))
