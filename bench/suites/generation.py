"""Greedy decoding with a key-value cache that is fed back by hand, which meets a new shape at every token."""

import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engines import ONNX_RUNTIME, OPENVINO, OURS, Contender, outputs_of
from ..race import case_named, line_up, rounds
from ..report import Table
from ..workers import Session
from . import Options
from .decoding import Tokens, greedy

PROMPT = [464, 46371, 28356, 19952, 262, 16046, 790, 6180, 11]
TOKENS_FOR_EACH_SECOND = 32


def decode(session: Session, count: int) -> tuple[list[int], float]:
    connect, example = session.loaded[0]
    run = connect()
    # The files of the example are sorted as text, and the model's outputs by layer.
    names = sorted((name for name in example if name.startswith("past")), key=lambda n: int(n.split(".")[1]))
    cache = {name: example[name][:, :, :0] for name in names}

    def step(inputs: dict[str, Tokens]) -> Any:  # noqa: ANN401
        logits, *present = outputs_of(run, inputs | cache)
        cache.update(zip(names, present, strict=True))
        return logits

    start = time.perf_counter()
    stream = greedy(step, list(example), 0, np.array([PROMPT]))
    tokens = [int(token.item()) for token in itertools.islice(stream, count)]
    return tokens, count / (time.perf_counter() - start)


def run(options: Options) -> Iterator[Table]:
    table = Table("Generation (tokens a second)")
    count = min(1000, max(2, round(TOKENS_FOR_EACH_SECOND * options.seconds)))
    with line_up(table, map(Contender, (OURS, ONNX_RUNTIME, OPENVINO)), [case_named("gpt2")]) as workers:
        results = {
            w.contender.name: turns for w, turns in rounds(workers, lambda w: w.call(decode, count)).items()
        }
    for name, turns in results.items():
        if any(tokens != results[ONNX_RUNTIME][0][0] for tokens, _ in turns):
            table.note(f"{name} does not get ONNX Runtime's tokens", is_fault=name == OURS)
    speeds = {name: statistics.median(speed for _, speed in turns) for name, turns in results.items()}
    table.compare(f"gpt2, {count} tokens", speeds, more_is_better=True)
    yield table
