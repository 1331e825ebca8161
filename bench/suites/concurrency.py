"""Eight client threads that each go round four models, against each rival at the best of its settings."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..engines import CORES, ONNX_RUNTIME, OPENVINO, OURS, Contender
from ..race import line_up, rounds
from ..report import Table
from ..workers import Session, Worker
from . import Options

MODELS = "resnet18 mobilenet_v2 shufflenet_v2 minilm@16"
CLIENTS = 8
CONTENDERS = [
    Contender(OURS),
    Contender(ONNX_RUNTIME),
    Contender(ONNX_RUNTIME, {"spins": False}),
    Contender(ONNX_RUNTIME, {"threads": 1}),
    Contender(OPENVINO),
    Contender(OPENVINO, {"threads": 1}),
    Contender(OPENVINO, {"streams": CORES}),
    Contender(OPENVINO, {"streams": 0, "hint": "THROUGHPUT"}),
]


def serve(session: Session, seconds: float) -> tuple[list[float], float]:
    """The latency of each request, and the time for all. Clients finish their laps, so the mix is even."""
    laps = [[(connect(), inputs) for connect, inputs in session.loaded] for _ in range(CLIENTS)]
    start = time.perf_counter()

    def client(index: int) -> list[float]:
        first = index % len(laps[index])
        times: list[float] = []
        while not times or time.perf_counter() < start + seconds:
            for run, inputs in laps[index][first:] + laps[index][:first]:
                sent = time.perf_counter()
                run(inputs)
                times.append(time.perf_counter() - sent)
        return times

    with ThreadPoolExecutor(CLIENTS) as pool:
        latencies = [latency for times in pool.map(client, range(CLIENTS)) for latency in times]
    return latencies, time.perf_counter() - start


def best_settings(
    table: Table, results: dict[Worker, list[tuple[list[float], float]]], prefix: str = ""
) -> dict[str, tuple[float, float]]:
    """Adds a row for each worker. Returns each engine's best throughput, and its p99 at those settings."""
    best: dict[str, tuple[float, float]] = {}
    for worker, turns in results.items():
        latencies = np.concatenate([times for times, _ in turns]) * 1e3
        rate = len(latencies) / sum(seconds for _, seconds in turns)
        p50, p99 = map(float, np.percentile(latencies, [50, 99]))
        name = worker.contender.name
        table.rows[f"{prefix}{name}: {worker.contender.describe()}"] = {
            "runs a second": rate,
            "p50 (ms)": p50,
            "p99 (ms)": p99,
        }
        best[name] = max(best.get(name, (0, 0)), (rate, p99))
    return best


def run(options: Options) -> Iterator[Table]:
    settings = Table(f"{CLIENTS} clients, by settings")
    with line_up(settings, CONTENDERS, list(options.cases(MODELS, is_static=True))) as workers:
        for worker in workers:
            worker.call(serve, 0)
        results = rounds(workers, lambda worker: worker.call(serve, options.seconds))
    best = best_settings(settings, results)
    yield settings

    throughput = Table(f"{CLIENTS} clients: throughput")
    throughput.compare("runs a second", {name: rate for name, (rate, _) in best.items()}, more_is_better=True)
    yield throughput
    tail = Table(f"{CLIENTS} clients: latency at the settings with the most throughput")
    tail.compare("p99 (ms)", {name: p99 for name, (_, p99) in best.items()})
    yield tail
