"""A loaded model, and timing it."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from . import _futures, _native
from .dumping import DumpOptions, Path, as_list, native_config
from .records import BenchmarkResult, Explanation, Latency, ModelInfo, Result, TensorInfo

Inputs = Mapping[str, Any]


class Model(_native.Model):
    """A planned graph, from `Engine.load`. Any number of threads may run it at once."""

    __slots__ = ("__weakref__",)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def inputs(self) -> list[TensorInfo]:
        return [_info(*parts) for parts in self._inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [_info(*parts) for parts in self._outputs()]

    @property
    def info(self) -> ModelInfo:
        """What its file says, such as metadata and the names of sizes, and the sizes that planning found."""
        return ModelInfo(*_native.model_info(self))

    def submit(
        self,
        inputs: Inputs,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        deadline: float | None = None,
        wait: bool = True,
        cancellation: _native.Cancellation | None = None,
        priority: int = 0,
    ) -> Future[Result]:
        """Starts a run on a copy of the inputs. Cancelling the future stops it before its next node.

        The run raises `Cancelled` after `timeout` seconds, or once `time.monotonic()` passes `deadline`.
        If the model's queue is full, this waits for room, or raises `Busy` when `wait` is false.
        A run with a higher `priority` goes first, though none waits for ever.
        """
        return _futures.launch(
            self,
            lambda ticket: self._start(
                ticket, inputs, outputs, timeout, deadline, wait, cancellation, priority
            ),
        )

    def stateful(self, carried: Mapping[str, str] | None = None) -> "StatefulModel":
        """A fresh state that feeds each of these outputs to its input in the next run.

        By default each output `present.X` feeds `past_key_values.X`.
        """
        return StatefulModel(self, dict(carried or {}))

    def start_dump(self, dump: DumpOptions | Path) -> None:
        """Dumps the runs from here on, as options or a configuration say, in place of any dump so far."""
        _native.start_dump(self, native_config(dump))

    def stop_dump(self) -> None:
        """Switches dumping off, and flushes."""
        _native.stop_dump(self)

    def mark_for_dump(self, nodes: Iterable[str]) -> None:
        """Adds nodes, by name, to those that a dump of marked nodes takes."""
        _native.mark_for_dump(self, as_list(nodes))

    def flush(self) -> None:
        """Returns once what finished runs have dumped is in its files. Raises if a write failed."""
        _native.flush(self)

    def explain(self) -> Explanation:
        """The plan that the nodes agreed on."""
        return Explanation(*self._explain())


class StatefulModel(_native.StatefulModel):
    """A model with tensors that it carries from run to run, from `Model.stateful`.

    Runs are neither given those nor return them. One that fails or is cancelled leaves them as they were.
    """

    __slots__ = ("__weakref__",)

    @property
    def inputs(self) -> list[TensorInfo]:
        return [_info(*parts) for parts in self._inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [_info(*parts) for parts in self._outputs()]

    def copy(self) -> "StatefulModel":
        """A state that goes on from here independently."""
        return StatefulModel(self)

    __copy__ = copy


def _info(name: str, dtype: np.dtype[Any], shape: list[int] | None) -> TensorInfo:
    return TensorInfo(name, dtype, None if shape is None else tuple(None if n < 0 else n for n in shape))


def benchmark(
    workloads: Iterable[Model | tuple[Model, Inputs]], *, clients: int = 1, seconds: float = 3
) -> BenchmarkResult:
    """Times native threads that each run the workloads in turn. Inputs that are not given are random."""
    pairs = [(workload, {}) if isinstance(workload, Model) else workload for workload in workloads]
    runs_per_second, (overall, *each) = _native.benchmark(pairs, clients, seconds)
    return BenchmarkResult(runs_per_second, Latency(*overall), [Latency(*latency) for latency in each])
