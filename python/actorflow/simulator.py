"""Predicts the time and memory of a training step on a cluster."""

import json
import os
import pathlib
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from . import _native
from .dumping import Path
from .engine import Engine, Source, checked_source
from .errors import Error
from .records import Report
from .train_options import Cluster, TrainOptions, native_cluster, native_train_options


class Prediction(Report):
    """The keys of `actorflow simulate --json`. It prints as that command does."""

    __slots__ = ()


class Simulator(_native.Simulator):
    """Plays a model's training plan on a virtual clock. It computes no values, and needs no weights.

    `model` is as for a `Trainer`, or a description such as "gpt:layers=24,hidden=2048,heads=16,seq=1024". A
    cluster is the path of its file, or that file's contents as a mapping.
    """

    __slots__ = ()

    def __init__(self, model: Source, engine: Engine | None = None, **options: Unpack[TrainOptions]) -> None:
        super().__init__(engine or Engine(), checked_source(model), native_train_options(options))

    def predict(
        self,
        cluster: Cluster,
        batch: int,
        *,
        stragglers: Mapping[int, float] | None = None,
        trace: Path | None = None,
    ) -> Prediction:
        """One step of a global batch. `stragglers` says how many times as long some ranks take to compute."""
        if isinstance(cluster, str | os.PathLike) and trace is not None and _is_same_file(cluster, trace):
            raise Error(f"cannot write '{trace}': that would overwrite the input '{cluster}'")
        return Prediction(*self._predict(native_cluster(cluster), batch, dict(stragglers or {}), trace))

    def search(self, cluster: Cluster, batch: int, top: int = 10) -> list[Prediction]:
        """The fastest layouts of the ranks that fit the devices' memory, best first."""
        return [Prediction(*found) for found in self._search(native_cluster(cluster), batch, top)]


def _is_same_file(a: Path, b: Path) -> bool:
    return pathlib.Path(b).exists() and pathlib.Path(b).samefile(a)


def collective_us(
    cluster: Cluster,
    collective: Literal["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast"],
    size: int,
    ranks: int,
    devices_per_host: int = 0,
) -> float:
    """The time of one collective by its fastest algorithm. `size` is the whole tensor's, in bytes."""
    return native_cluster(cluster).collective_us(collective, size, ranks, devices_per_host)


def measure_machine() -> dict[str, Any]:
    """This machine as a cluster, with a device for each core or MPI process."""
    return dict(json.loads(_native.Cluster.measure().json()))
