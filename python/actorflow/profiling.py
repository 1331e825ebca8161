"""Says why a traced run took as long as it did."""

import json
import os
from typing import Any

from . import _native
from .dumping import Path
from .records import Report

ROWS_TO_PRINT = 10


class Comparison(Report):
    """The keys of `actorflow profile --compare --json`."""

    __slots__ = ()


class Profile(Report):
    """The keys of `actorflow profile --json`."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Profiler) -> None:
        super().__init__(native.json(), native.text(ROWS_TO_PRINT))
        del self["what_if"]
        self._native = native

    def what_if(self, *changes: str) -> dict[str, Any]:
        """Predicts the times after changes such as "node:conv1=2", "op:Conv=2", "link=2" or "workers=8"."""
        prediction: dict[str, Any] = json.loads(self._native.what_if(changes))["what_if"][0]
        return prediction

    def compare(self, after: "Profile") -> Comparison:
        """What changed from this trace to another."""
        return Comparison(*self._native.compare(after._native, ROWS_TO_PRINT))

    def write_chrome(self, path: Path) -> None:
        """Writes the Chrome trace format, which Perfetto opens."""
        self._native.write_chrome(path)

    def write_html(self, path: Path, title: str = "Trace") -> None:
        """Writes one page that works offline."""
        self._native.write_html(path, title)


def profile(trace: Path, *other_ranks: Path, step: int | None = None) -> Profile:
    """Analyses a trace, or one global step of it. It finds other MPI ranks' files that lie beside it."""
    if step is not None and step < 0:
        raise ValueError(f"a step cannot be negative, as {step} is")
    return Profile(_native.Profiler([os.fspath(path) for path in (trace, *other_ranks)], step))
