"""Asking a model for a dump."""

import atexit
import json
import os
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Protocol

from . import _native
from .errors import Error

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class DumpOptions:
    """What to dump, and where. By default, every output of every iteration, written behind the run."""

    path: Path
    _: KW_ONLY
    net_name: str = ""
    iterations: str | Iterable[int] = "all"
    initial_iteration: int = 0
    nodes: Sequence[str] | None = None
    """Names, modules, operator types or `name-regex(X)`."""
    marked: Sequence[str] | None = None
    """Names or modules, to which `Model.mark_for_dump` adds."""
    inputs: bool = False
    interior: bool = False
    constants: bool = True
    trigger: Literal["always", "overflow", "failure"] = "always"
    overflow_number: int = 0
    saved_data: Literal["tensor", "statistic", "full"] = "tensor"
    statistics: Sequence[str] = ("max", "min", "l2norm")
    stored_form: bool = False
    sample: int | None = None
    synchronous: bool = False
    overwrite: bool = False
    budget_bytes: int = 64 << 20

    def configuration(self) -> str:
        """The same as a MindSpore dump configuration."""
        triggers = {"always": 0, "overflow": 3, "failure": 4}
        if self.trigger not in triggers:
            raise Error(f"trigger is {self.trigger!r}, but must be one of {', '.join(triggers)}")
        if self.nodes is not None and self.marked is not None:
            raise Error("a dump takes either nodes or marked nodes, not both")
        iterations = self.iterations
        common = {
            "dump_mode": 1 if self.nodes is not None else 2 if self.marked is not None else 0,
            "path": os.fspath(self.path),
            "net_name": self.net_name,
            "iteration": iterations if isinstance(iterations, str) else "|".join(map(str, iterations)),
            "initial_iteration": self.initial_iteration,
            "input_output": 0 if self.inputs else 2,
            "kernels": as_list(self.nodes),
            "op_debug_mode": triggers[self.trigger],
            "overflow_number": self.overflow_number,
            "saved_data": self.saved_data,
            "statistic_category": as_list(self.statistics),
        }
        e2e: dict[str, int] = {"enable": self.synchronous, "trans_flag": not self.stored_form}
        if self.sample is not None:
            e2e |= {"sample_mode": 1, "sample_num": self.sample}
        own = {
            "marked": as_list(self.marked),
            "interior": self.interior,
            "constants": self.constants,
            "overwrite": self.overwrite,
            "budget_bytes": self.budget_bytes,
        }
        return json.dumps(
            {"common_dump_settings": common, "e2e_dump_settings": e2e, "actorflow_dump_settings": own},
            indent=2,
        )


def as_list(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def native_config(dump: DumpOptions | Path) -> _native.DumpConfig:
    if isinstance(dump, DumpOptions):
        return _native.DumpConfig.parse(dump.configuration(), dump.path)
    if not isinstance(dump, str | os.PathLike):
        raise TypeError(f"a dump is DumpOptions or the path of a configuration, not {type(dump).__name__}")
    return _native.DumpConfig.read(dump)


class Flushable(Protocol):
    def flush(self) -> None: ...


# The interpreter need not destroy what is alive when it exits, so those engines and models are flushed.
flushed_at_exit: weakref.WeakSet[Flushable] = weakref.WeakSet()
os.register_at_fork(after_in_child=flushed_at_exit.clear)


@atexit.register
def _flush_all() -> None:
    for owner in list(flushed_at_exit):
        try:
            owner.flush()
        except Error as error:
            print(f"actorflow: {error}", file=sys.stderr)
