"""A million runs by many callers, while models load and unload. Memory must stay flat, and results right."""

import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..report import Table
from . import Options

if TYPE_CHECKING:
    import actorflow

MODELS, CALLERS, ROUNDS, RUNS = 12, 8, 10, 1_000_000
RUNS_FOR_EACH_LOAD = 500
MAX_GROWTH_MIB = 8


def graph_of(number: int) -> "actorflow.GraphBuilder":
    import actorflow

    graph, weights = actorflow.GraphBuilder(), np.random.default_rng(number)
    x = graph.input("x", "float32", [None, 16])
    for op in ["Tanh", "Softmax", "Relu"][: 1 + number % 3]:
        product = graph.op("MatMul", [x, graph.constant(weights.normal(size=(16, 16)).astype("f4"))])
        x = graph.op("Add", [x, graph.op(op, [product])])
    graph.output("y", graph.op("NonZero", [graph.op("Relu", [x])]) if number % 4 == 0 else x)
    return graph


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def run(options: Options) -> Iterator[Table]:
    import actorflow

    engine, graphs = actorflow.Engine(), [graph_of(number) for number in range(MODELS)]
    # More shapes than a model keeps bindings for.
    inputs = [
        {"x": np.random.default_rng(rows).normal(size=(rows, 16)).astype("f4")} for rows in range(1, 41)
    ]
    models = [engine.load(graph) for graph in graphs]
    expected = [[model.run(given)["y"].tobytes() for given in inputs] for model in models]

    def count_wrong(seed: int) -> int:
        dice, wrong = random.Random(seed), 0
        for turn in range(RUNS // ROUNDS // CALLERS):
            number, shape = dice.randrange(MODELS), dice.randrange(len(inputs))
            if turn % RUNS_FOR_EACH_LOAD == 0:
                models[number] = engine.load(graphs[number])
            model, given = models[number], inputs[shape]
            result = model.submit(given).result() if turn % 8 == 0 else model.run(given)
            wrong += result["y"].tobytes() != expected[number][shape]
        return wrong

    table, memory = (
        Table(f"A soak by {CALLERS} callers over {MODELS} models, one reloaded every 500 runs"),
        [],
    )
    with ThreadPoolExecutor(CALLERS) as callers:
        for done in range(1, ROUNDS + 1):
            wrong = sum(callers.map(count_wrong, range(done * CALLERS, (done + 1) * CALLERS)))
            memory.append(resident_mib())
            table.rows[f"{done * RUNS // ROUNDS} runs"] = {"MiB": memory[-1], "wrong results": wrong}
            if wrong:
                table.note("some results were wrong", is_fault=True)
    if memory[-1] > memory[1] + MAX_GROWTH_MIB:
        table.note("memory grew", is_fault=True)
    yield table
