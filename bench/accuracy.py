"""Races in which precision is lowered, so that each engine's error stands beside its time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .engines import Contender, outputs_of
from .models import Check
from .race import Case, distance, latencies, line_up
from .report import Cell, Table
from .workers import Session


class Result(NamedTuple):
    ms: float
    error: float


def error_on(session: Session, checks: Sequence[Check]) -> float:
    """The relative L2 error of the first output, over all the checks together."""
    run = session.loaded[0][0]()
    outputs = [outputs_of(run, inputs)[0].flatten() for inputs, _ in checks]
    return distance([np.concatenate(outputs)], [np.concatenate([wanted.ravel() for _, wanted in checks])])


def fastest_results(
    table: Table, contenders: Iterable[Contender], case: Case, checks: Sequence[Check], seconds: float
) -> dict[str, Result]:
    """For each name, its fastest contender's."""
    with line_up(table, contenders, [case], tolerance=float("inf")) as workers:
        times = latencies(workers, seconds)
        fastest = {worker.contender.name: worker for worker in sorted(workers, key=lambda w: -times[w])}
        names = dict.fromkeys(worker.contender.name for worker in workers)
        return {name: Result(times[fastest[name]], fastest[name].call(error_on, checks)) for name in names}


def error_cells(results: dict[str, Result]) -> dict[str, Cell]:
    return {f"error, {name}": f"{result.error:.3g}" for name, result in results.items()}
