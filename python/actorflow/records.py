"""What the engine hands back."""

import json
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


def as_text(native: bytes) -> str:
    """Names come from users' files, and need not be UTF-8."""
    return native.decode(errors="replace")


class Result(dict[str, Any]):
    """A run's outputs, in the model's order. They are the caller's own, and stay valid after later runs.

    A tensor is an array, a sequence a list, a map a dict, and an empty optional None.
    """

    __slots__ = ("global_step", "graph_id")
    global_step: int
    graph_id: int


class TensorInfo(NamedTuple):
    """An input or an output. An open size is None, and so is the shape where not even the rank is known.

    Strings and containers have the dtype `object`, whose `metadata["holds"]` is such as "sequence<float32>".
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None


class Report(dict[str, Any]):
    """What a command prints with `--json`, whose keys are also attributes. It prints as that command does.

    Each list of records in it is one that `pandas.DataFrame` accepts.
    """

    __slots__ = ("table",)

    def __init__(self, fields: str | bytes, table: str | bytes) -> None:
        super().__init__(json.loads(fields))
        self.table = table if isinstance(table, str) else as_text(table)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name not in self:
            raise AttributeError(f"a {type(self).__name__} has no '{name}', but has {', '.join(self)}")
        return self[name]

    def __str__(self) -> str:
        return self.table


class Explanation(Report):
    """A plan, with the keys of `actorflow explain --json`."""

    __slots__ = ()


class ModelInfo(Report):
    """What a model's file says, with the keys of `actorflow inspect --json`."""

    __slots__ = ()


class Latency(NamedTuple):
    runs: int
    p50_ms: float
    p99_ms: float


class BenchmarkResult(NamedTuple):
    runs_per_second: float
    overall: Latency
    each: list[Latency]
