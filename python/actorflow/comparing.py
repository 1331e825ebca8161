"""Comparing two dumps, or a model with ONNX Runtime."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from . import _native, dumping
from .dump_reader import Record
from .engine import Engine, ModelOptions
from .reference_dump import write_reference_dump


@dataclass(frozen=True)
class DiffReport:
    """The keys of `actorflow diff --json`. It prints as the command's report."""

    first: Record | None
    compared: int
    differing: int
    largest_error: float
    differences: list[Record]
    only_in_a: list[str]
    only_in_b: list[str]
    notes: list[str]
    outputs: dict[str, float]
    worst: list[Record] = field(repr=False)
    tensors: list[Record] = field(repr=False)
    _diff: _native.Diff = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        return self._diff.text().decode(errors="replace")

    def __str__(self) -> str:
        return self.text

    def write_html(self, path: dumping.Path, title: str = "Two dumps") -> None:
        """Writes one page that works offline."""
        self._diff.write_html(path, title)


def diff(
    a: dumping.Path,
    b: dumping.Path,
    *,
    tolerance: float | None = None,
    iteration: int | None = None,
    model: dumping.Path | None = None,
) -> DiffReport:
    """Finds where two dumps differ, and the nodes that add the most error.

    Either may be a folder of `<tensor name>.npy`. `model` is the ONNX file of either side, if its dump does
    not lead to it.
    """
    native = _native.Diff(a, b, tolerance, iteration, os.fspath(model or ""))
    return DiffReport(**json.loads(native.json()), _diff=native)


@contextmanager
def dumped_run(
    model: dumping.Path | bytes,
    inputs_for: Callable[[list[str]], Mapping[str, Any]],
    options: ModelOptions,
    interior: bool = False,
) -> Iterator[tuple[Path, Path]]:
    """Gives the model's file, and a temporary folder in which `ours` is the dump of one run."""
    with tempfile.TemporaryDirectory(prefix="actorflow-") as name:
        folder = Path(name)
        file = folder / "model.onnx" if isinstance(model, bytes) else Path(model)
        if isinstance(model, bytes):
            file.write_bytes(model)
        dump = dumping.DumpOptions(folder / "ours", constants=False, interior=interior, synchronous=True)
        loaded = Engine().load(file, **(options | {"dump": dump}))
        loaded.run(inputs_for([one.name for one in loaded.inputs]))
        yield file, folder


def diff_onnxruntime(
    model: dumping.Path | bytes,
    inputs: Mapping[str, Any],
    *,
    tolerance: float | None = None,
    **options: Unpack[ModelOptions],
) -> DiffReport:
    """Compares a run in ONNX Runtime, side A, with one here. The options are those of `Engine.load`."""
    with dumped_run(model, lambda _: inputs, options) as (file, folder):
        return diff(
            write_reference_dump(file, inputs, folder / "theirs"), folder / "ours", tolerance=tolerance
        )
