"""vTrain's measured GPT step times, and the fit of a cluster file's figures to a part of them.

Usage: scripts/python -m bench.step_times DATA_FOLDER >fitted.json
"""

import csv
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import actorflow
from actorflow.train_options import Cluster

CLUSTERS = Path(__file__).parents[1] / "samples/clusters"
TABLES = {"One host": "step-times/a100_single_node.csv", "Several hosts": "step-times/a100_multi_node.csv"}
FIT_STEPS = 8
# Those that no data sheet gives, each with its largest value.
FIGURES = {
    ("device", "sustained_fraction"): 1,
    ("device", "gigaelements_per_s"): math.inf,
    ("device", "memory_bandwidth_gb_per_s"): 2039,
    ("device", "launch_us"): math.inf,
    ("device", "pass_us"): math.inf,
    ("network", "adapter_bandwidth_gb_per_s"): 25,
}


class Row:
    def __init__(self, engine: actorflow.Engine, cells: dict[str, str], is_fitted: bool) -> None:
        self.cells, self.is_fitted = cells, is_fitted
        self.measured_ms = float(cells["iteration time (ms)"])
        sizes = {
            "layers": "# layers",
            "hidden": "hidden size",
            "heads": "attention heads",
            "seq": "sequence length",
        }
        self.simulator = actorflow.Simulator(
            "gpt:" + ",".join(f"{key}={cells[column]}" for key, column in sizes.items()),
            engine,
            precision="fp16",
            recompute=True,
            ranks=int(cells["# GPUs"]),
            tensor=int(cells["tensor parallelism"]),
            pipeline=int(cells["pipeline parallelism"]),
            micro_batch=int(cells["micro batch"]),
        )

    def error(self, cluster: Cluster) -> float:
        return float(
            self.simulator.predict(cluster, int(self.cells["global batch"])).step_ms / self.measured_ms - 1
        )


def read_rows(path: Path) -> list[Row]:
    """Rows at even steps are for the fit: half of a short table, and a fifth of a long one."""
    with path.open() as file:
        lines = list(csv.DictReader(file))
    engine, every = actorflow.Engine(), 2 if len(lines) < 100 else 5
    return [Row(engine, cells, number % every == 0) for number, cells in enumerate(lines)]


def fit(cluster: dict[str, Any], tables: list[list[Row]]) -> None:
    """Lowers the tables' mean errors by reweighted Gauss-Newton steps on the figures' logarithms."""
    parts = [[row for row in rows if row.is_fitted] for rows in tables]
    weights = np.concatenate([np.full(len(rows), 1 / len(rows)) for rows in parts])

    def errors_at(logarithms: NDArray[np.float64]) -> NDArray[np.float64]:
        for ((section, key), most), figure in zip(FIGURES.items(), np.exp(logarithms), strict=True):
            cluster[section][key] = min(most, float(f"{figure:.3g}"))
        return np.array([row.error(cluster) for rows in parts for row in rows])

    for _ in range(FIT_STEPS):
        start = np.log([cluster[section][key] for section, key in FIGURES])
        errors = errors_at(start)
        slopes = np.stack([(errors - errors_at(start - 0.05 * axis)) / 0.05 for axis in np.eye(len(start))])
        weighted = slopes * weights / np.maximum(abs(errors), 0.02)
        errors_at(start - np.linalg.solve(weighted @ slopes.T + 0.05 * np.eye(len(start)), weighted @ errors))


if __name__ == "__main__":
    fitted = json.loads((CLUSTERS / "a100.json").read_text())
    fit(fitted, [read_rows(Path(sys.argv[1]) / name) for name in TABLES.values()])
    print(json.dumps(fitted, indent=2))
