"""Reading dumps."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Error

MANIFEST_VERSIONS = (1, 2)
Record = dict[str, Any]


class DumpedTensors(Mapping[str, NDArray[Any]]):
    """One iteration's tensors, or the constants, by the model's own names and in graph order.

    A file is read when its tensor is asked for. A node's name stands for its first output. Inside a loop
    a name gives the first trip, and in training the first micro-batch; `records` with `load` give the others.
    """

    __slots__ = ("_by_name", "_names", "folder", "manifest", "records")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = _read_manifest(folder)
        self.records: list[Record] = self.manifest["tensors"]
        outputs_first = sorted(self.records, key=lambda record: record["io"] != "output")
        self._by_name: dict[str, Record] = {
            r["node"]: r for r in reversed(outputs_first) if r["io"] == "output"
        }
        for record in reversed(outputs_first):
            self._by_name |= dict.fromkeys([record["tensor"], *record.get("aliases", [])], record)
        self._names = dict.fromkeys(record["tensor"] for record in self.records)

    def record(self, name: str) -> Record:
        """What the manifest says of a tensor, with its statistics if they were saved."""
        return self._by_name[name]

    def load(self, record: Record) -> NDArray[Any]:
        if "file" not in record:
            raise Error(f"only the statistics of '{record['tensor']}' were dumped; see record()")
        array: NDArray[Any] = np.load(self.folder / record["file"])
        return array

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.load(self.record(name))

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Dump:
    """One graph's dump: `dump[rank, iteration]` is its tensors, and `dump[rank, iteration, name]` one."""

    __slots__ = ("_folders",)

    def __init__(self, folders: Mapping[tuple[int, str], Path]) -> None:
        self._folders = folders

    @property
    def ranks(self) -> list[int]:
        return sorted({rank for rank, _ in self._folders})

    def iterations(self, rank: int = 0) -> list[int]:
        return sorted(int(name) for own, name in self._folders if own == rank and name.isdecimal())

    def tensors(self, rank: int, iteration: int) -> DumpedTensors:
        if (rank, str(iteration)) not in self._folders:
            raise KeyError(f"rank {rank} has no iteration {iteration}; it has {self.iterations(rank)}")
        return DumpedTensors(self._folders[rank, str(iteration)])

    def constants(self, rank: int = 0) -> DumpedTensors:
        return DumpedTensors(self._folders[rank, "constants"])

    def __getitem__(self, key: tuple[int, int] | tuple[int, int, str]) -> Any:  # noqa: ANN401
        tensors = self.tensors(key[0], key[1])
        if len(key) == 2:
            return tensors
        is_constant = key[2] not in tensors and (key[0], "constants") in self._folders
        return (self.constants(key[0]) if is_constant else tensors)[key[2]]


def open_dump(path: str | os.PathLike[str], *, net_name: str | None = None, graph: int | None = None) -> Dump:
    """Opens the directory that a dump was sent to. If it holds several graphs, say which."""
    graphs: dict[tuple[str, str], dict[tuple[int, str], Path]] = {}
    for manifest in Path(path).glob("rank_[0-9]*/*/*/*/manifest.json"):
        rank, net, number, iteration = manifest.parts[-5:-1]
        if net_name in (None, net) and (graph is None or str(graph) == number):
            graphs.setdefault((net, number), {})[int(rank.removeprefix("rank_")), iteration] = manifest.parent
    if not graphs:
        raise Error(f"'{path}' holds no such dump")
    if len(graphs) > 1:
        raise Error(f"'{path}' holds several graphs, so give a net_name or a graph: {sorted(graphs)}")
    return Dump(*graphs.values())


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
    if manifest.get("version") not in MANIFEST_VERSIONS:
        raise Error(f"'{folder}' has a manifest of version {manifest.get('version')}, not 1 or 2")
    return manifest
