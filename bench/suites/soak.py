"""A million runs by many callers, with loads, shared passes, states and cancellations.

Memory must stay flat, and no bit may change.
"""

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
# Wide enough for runs to share passes over the weights.
WIDTH = 96
STATE_STEPS = 4


def graph_of(number: int) -> "actorflow.GraphBuilder":
    import actorflow

    graph, weights = actorflow.GraphBuilder(), np.random.default_rng(number)
    x = graph.input("x", "float32", [None, WIDTH])
    for op in ["Tanh", "Softmax", "Relu"][: 1 + number % 3]:
        product = graph.op("MatMul", [x, graph.constant(weights.normal(size=(WIDTH, WIDTH)).astype("f4"))])
        x = graph.op("Add", [x, graph.op(op, [product])])
    graph.output("y", graph.op("NonZero", [graph.op("Relu", [x])]) if number % 4 == 0 else x)
    return graph


def recurrent_graph() -> "actorflow.GraphBuilder":
    import actorflow

    graph, weights = actorflow.GraphBuilder(), np.random.default_rng(0).normal(size=(WIDTH, WIDTH))
    rows = graph.op("Concat", [graph.input(name, "float32", [None, WIDTH]) for name in ("past", "x")], axis=0)
    graph.output("present", rows)
    graph.output("y", graph.op("MatMul", [rows, graph.constant(weights.astype("f4"))]))
    return graph


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def run(options: Options) -> Iterator[Table]:
    import actorflow

    engine, graphs = actorflow.Engine(), [graph_of(number) for number in range(MODELS)]
    # More shapes than a model keeps bindings for.
    inputs = [
        {"x": np.random.default_rng(rows).normal(size=(rows, WIDTH)).astype("f4")} for rows in range(1, 41)
    ]
    models = [engine.load(graph) for graph in graphs]
    expected = [[model.run(given)["y"].tobytes() for given in inputs] for model in models]
    recurrent = engine.load(recurrent_graph())

    def converse() -> list[bytes]:
        state = recurrent.stateful({"present": "past"})
        return [state.run(given)["y"].tobytes() for given in inputs[:STATE_STEPS]]

    conversation = converse()

    def count_wrong(seed: int) -> int:
        dice, wrong = random.Random(seed), 0
        for turn in range(RUNS // ROUNDS // CALLERS):
            number, shape = dice.randrange(MODELS), dice.randrange(len(inputs))
            if turn % RUNS_FOR_EACH_LOAD == 0:
                models[number] = engine.load(graphs[number])
            model, given = models[number], inputs[shape]
            if turn % 32 == 1:
                wrong += converse() != conversation
            doomed = model.submit(given) if turn % 16 == 2 else None
            if doomed and not doomed.cancel():
                wrong += doomed.result()["y"].tobytes() != expected[number][shape]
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
            shared = sum(model["shared_passes"] for model in engine.stats()["models"])
            table.rows[f"{done * RUNS // ROUNDS} runs"] = {
                "MiB": memory[-1],
                "wrong results": wrong,
                "shared passes of the loaded models": shared,
            }
            if wrong:
                table.note("some results were wrong", is_fault=True)
    if memory[-1] > memory[1] + MAX_GROWTH_MIB:
        table.note("memory grew", is_fault=True)
    yield table
