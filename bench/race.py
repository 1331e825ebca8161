"""Runs contenders on the same work in interleaved rounds, so that a drifting machine treats them alike."""

import contextlib
import statistics
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import models
from .engines import ONNX_RUNTIME, OURS, Arrays, Contender, outputs_of
from .report import Table
from .workers import Session, Worker

ROUNDS = 4
TURN_MS = 40
TOLERANCE = 1e-4
NOTE_LENGTH = 400  # A rival's error may run to pages.
Outputs = list[NDArray[Any]]
Score = TypeVar("Score")


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    inputs: Arrays
    is_static: bool = False  # Whether the engines are told the shapes when they load it.

    def batched(self, size: int) -> "Case":
        return replace(self, inputs={name: array.repeat(size, 0) for name, array in self.inputs.items()})


def case_named(name: str, is_static: bool = False) -> Case:
    """A reference model with its example inputs. `NAME@N` keeps the first N tokens."""
    stem, _, tokens = name.partition("@")
    with contextlib.redirect_stdout(sys.stderr):  # The exporters print their progress.
        model = models.get(stem)
    inputs = model.inputs()
    if tokens:
        inputs = {key: array[:, : int(tokens)].copy() for key, array in inputs.items()}
    return Case(name, model.path, inputs, is_static)


def arrays_in(output: NDArray[Any] | list[dict[Any, float]]) -> Outputs:
    """A copy of an array, or the keys and the values of a classifier's maps."""
    if isinstance(output, list):
        return [np.array([list(row) for row in output]), np.array([list(row.values()) for row in output])]
    return [output.copy()]


def load(session: Session, cases: Sequence[Case]) -> Outputs:
    outputs = []
    for case in cases:
        shapes = {name: array.shape for name, array in case.inputs.items() if case.is_static}
        connect = session.load(case.path, shapes)
        session.loaded.append((connect, case.inputs))
        outputs += [array for output in outputs_of(connect(), case.inputs) for array in arrays_in(output)]
    return outputs


def median_ms(session: Session, seconds: float) -> float:
    connect, inputs = session.loaded[0]
    run, clock = connect(), time.perf_counter
    times: list[float] = []
    until = clock() + seconds
    while len(times) < 2 or clock() < until:
        start = clock()
        run(inputs)
        times.append(clock() - start)
    return statistics.median(times[1:]) * 1e3  # The first run wakes the threads and fills the caches.


def distance(outputs: Outputs, expected: Outputs) -> float:
    """The worst relative L2 error among the outputs. Strings must be equal."""
    if [array.shape for array in outputs] != [array.shape for array in expected]:
        return float("inf")
    return float(np.max([relative_error(a, b) for a, b in zip(outputs, expected, strict=True)]))


def relative_error(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    if theirs.dtype.kind in "OU":
        return 0 if np.array_equal(ours, theirs) else float("inf")
    a, b = ours.astype("f8"), theirs.astype("f8")
    return float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1))


@contextlib.contextmanager
def line_up(
    table: Table, contenders: Iterable[Contender], cases: Sequence[Case], tolerance: float = TOLERANCE
) -> Iterator[list[Worker]]:
    """Workers with the cases loaded. One that fails, or strays from ONNX Runtime, is noted in the table."""
    what = ", ".join(case.name for case in cases)
    print(f"bench: {table.title}: {what}", file=sys.stderr, flush=True)
    with contextlib.ExitStack() as stack:
        results: dict[Worker, Outputs] = {}
        for worker in [stack.enter_context(Worker(contender)) for contender in contenders]:
            try:
                results[worker] = worker.call(load, cases)
            except ChildProcessError as error:
                text = textwrap.shorten(f"{what}: {error}", NOTE_LENGTH)
                table.note(text, is_fault=worker.contender.engine == OURS)
        expected = next((found for w, found in results.items() if w.contender.engine == ONNX_RUNTIME), None)
        for worker, outputs in results.items() if expected else ():
            if not (error_norm := distance(outputs, expected or [])) <= tolerance:
                text = f"{what}: {worker.contender.name} differs from ONNX Runtime by {error_norm:.1e}"
                table.note(text, is_fault=worker.contender.engine == OURS)
        yield list(results)


def rounds(
    workers: list[Worker], turn: Callable[[Worker], Score], count: int = ROUNDS
) -> dict[Worker, list[Score]]:
    scores: dict[Worker, list[Score]] = {worker: [] for worker in workers}
    for index in range(count):
        for worker in workers[:: -1 if index % 2 else 1]:
            scores[worker].append(turn(worker))
    return scores


def latencies(workers: list[Worker], seconds: float) -> dict[Worker, float]:
    """Median milliseconds."""
    # A shared machine's speed changes from second to second, so turns are as short as the model allows.
    turn_ms = max(TURN_MS, 3 * min(worker.call(median_ms, 0) for worker in workers))
    count = max(ROUNDS, round(seconds * 1e3 / turn_ms))
    scores = rounds(workers, lambda worker: worker.call(median_ms, seconds / count), count)
    return {worker: statistics.median(times) for worker, times in scores.items()}


def best_latencies(
    table: Table, contenders: Iterable[Contender], case: Case, seconds: float
) -> dict[str, float]:
    """Median milliseconds, for the best contender of each name."""
    with line_up(table, contenders, [case]) as workers:
        times = latencies(workers, seconds)
    best: dict[str, float] = {}
    for worker, ms in times.items():
        name = worker.contender.name
        best[name] = min(best.get(name, float("inf")), ms)
    return best
