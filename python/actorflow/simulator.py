"""Predicts the time and memory of a training step on a cluster."""

import json
import os
import pathlib
from collections.abc import Mapping
from typing import Any, Unpack

from . import _native
from .dumping import Path
from .engine import Engine, Source, checked_source
from .errors import Error
from .records import Report
from .train_options import Cluster, Stack, TrainOptions, native_cluster, native_train_options


class Prediction(Report):
    """The keys of `actorflow simulate --json`. It prints as that command does."""

    __slots__ = ()


class Simulator(_native.Simulator):
    """Plays a model's training plan on a virtual clock. It computes no values, and needs no weights.

    `model` is as for a `Trainer`, or the path of a Hugging Face `config.json`, or a description such as
    "gpt:layers=24,hidden=2048,heads=16,seq=1024". `seq` is the tokens of one sample, and with `fp8` the
    linear layers multiply in FP8. A cluster or a stack is the path of its file, or its contents as a mapping.
    """

    __slots__ = ("_fp8", "_stack")

    def __init__(
        self,
        model: Source,
        engine: Engine | None = None,
        *,
        seq: int | None = None,
        fp8: bool = False,
        **options: Unpack[TrainOptions],
    ) -> None:
        self._fp8, self._stack = fp8, options.pop("stack", None)
        super().__init__(engine or Engine(), checked_source(model), native_train_options(options), seq or 0)

    def predict(
        self,
        cluster: Cluster,
        batch: int,
        *,
        stack: Stack | None = None,
        stragglers: Mapping[int, float] | None = None,
        trace: Path | None = None,
    ) -> Prediction:
        """One step of a global batch. `stragglers` says how many times as long some ranks take to compute."""
        stack = self._stack if stack is None else stack
        for file in cluster, stack:
            if isinstance(file, str | os.PathLike) and trace is not None and _is_same_file(file, trace):
                raise Error(f"cannot write '{trace}': that would overwrite the input '{file}'")
        native = native_cluster(cluster, stack)
        return Prediction(*self._predict(native, batch, dict(stragglers or {}), trace, self._fp8))

    def search(
        self, cluster: Cluster, batch: int, top: int = 10, *, stack: Stack | None = None
    ) -> list[Prediction]:
        """The fastest layouts of the ranks that fit the devices' memory, best first."""
        native = native_cluster(cluster, self._stack if stack is None else stack)
        return [Prediction(*found) for found in self._search(native, batch, top, self._fp8)]


def _is_same_file(a: Path, b: Path) -> bool:
    return pathlib.Path(b).exists() and pathlib.Path(b).samefile(a)


def collective_us(
    cluster: Cluster,
    collective: str,
    size: int,
    ranks: int,
    devices_per_host: int = 0,
) -> float:
    """The time of one collective by its fastest algorithm. `size` is the whole tensor's, in bytes."""
    return native_cluster(cluster).collective_us(collective, size, ranks, devices_per_host)


def measure_machine() -> dict[str, Any]:
    """This machine as a cluster, with a device for each core or MPI process."""
    return dict(json.loads(_native.Cluster.measure().json()))
