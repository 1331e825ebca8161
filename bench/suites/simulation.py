"""Predicted step times against measured ones, and the simulator's own time and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..report import Table
from ..step_times import CLUSTERS, TABLES, read_rows
from ..workers import ROOT
from . import Options
from .training import BATCH, export

COMMAND = ROOT / "build/actorflow"
MPIRUN = ROOT / "scripts/mpirun", "-n", "2"
GPT3 = "gpt:layers=96,hidden=12288,heads=96,seq=2048"
# A process's peak of memory starts at that of its parent, so a small one stands in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def call(*words: object) -> dict[str, Any]:
    return dict(json.loads(subprocess.check_output([*map(str, words), "--json"])))


def published(data: Path) -> Table:
    table = Table("Predicted step times against vTrain's measurements on A100s (mean error)")
    for title, name in TABLES.items():
        rows = read_rows(data / name)
        for part, is_fitted in ("fitted", True), ("held out", False):
            errors = [abs(row.error(CLUSTERS / "a100.json")) for row in rows if row.is_fitted == is_fitted]
            cells = {f"{part}, rows": len(errors), part: f"{statistics.mean(errors):.1%}"}
            table.rows.setdefault(title, {}).update(cells)  # type: ignore[arg-type]
    return table


def local(folder: Path, steps: int) -> Table:
    table = Table("Predicted step times against two MPI processes on this machine (ms)")
    (cluster := folder / "local.json").write_text(json.dumps(call(*MPIRUN, COMMAND, "cluster")))
    export("gpt", folder)
    for layout in "", "--tensor 2", "--pipeline 2 --micro-batch 8":
        job = folder / "model.onnx", "--batch", BATCH, "--ranks", 2, *layout.split()
        real = call(
            *MPIRUN, COMMAND, "train", *job, "--data", folder / "batch.npz", "--steps", steps, "--quiet"
        )
        predicted = call(COMMAND, "simulate", *job, "--cluster", cluster)["step_ms"]
        error = f"{predicted / real['step_ms'] - 1:+.0%}"
        table.rows[f"GPT {layout}"] = {"real": real["step_ms"], "predicted": predicted, "error": error}
    return table


def cost() -> Table:
    table = Table("Simulating a GPT of 175 billion parameters, at --tensor 8 --pipeline 8")
    for ranks in 512, 5120:
        flags = f"--ranks {ranks} --batch {3 * ranks} --tensor 8 --pipeline 8 --micro-batch 1 --recompute"
        words = [COMMAND, "simulate", GPT3, "--cluster", CLUSTERS / "a100.json", "--precision", "fp16"]
        found = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, words), *flags.split()])
        table.rows[f"{ranks} ranks"] = dict(zip(("seconds", "MiB"), map(float, found.split()), strict=True))
    return table


def run(options: Options) -> Iterator[Table]:
    yield cost()
    with tempfile.TemporaryDirectory() as folder:
        yield local(Path(folder), max(5, round(20 * options.seconds)))
    if data := os.environ.get("ACTORFLOW_TEST_DATA"):
        yield published(Path(data))
