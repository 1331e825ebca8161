"""The memory of piper, whose sizes depend on data, over sentences of varied length."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engines import ONNX_RUNTIME, OURS, Contender
from ..report import Table
from ..workers import Session, Worker
from . import Options

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = 30
PHONEMES = 20, 300
IDLE_SECONDS = 5


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def speak(session: Session, path: Path) -> tuple[float, float, float]:
    """The peak memory, the memory after a pause, and the seconds for all the sentences."""
    run, dice = session.load(path, {})(), np.random.default_rng(0)
    start = time.perf_counter()
    for length in dice.integers(*PHONEMES, SENTENCES):
        ids = dice.integers(14, 60, (1, length))
        ids[:, 1::2] = 0  # As piper puts a blank after each phoneme.
        # With no noise in the durations, each engine makes the same lengths.
        run({"input": ids, "input_lengths": np.array([length]), "scales": np.array([0.667, 1, 0], "f4")})
    seconds = time.perf_counter() - start
    time.sleep(IDLE_SECONDS)
    return mebibytes("VmHWM"), mebibytes("VmRSS"), seconds


def run(options: Options) -> Iterator[Table]:
    import huggingface_hub

    path = Path(huggingface_hub.hf_hub_download(*VOICE))
    results = {}
    for engine in OURS, ONNX_RUNTIME:
        with Worker(Contender(engine)) as worker:
            results[engine] = worker.call(speak, path)
    table = Table(f"piper, on {SENTENCES} sentences of {PHONEMES[0]} to {PHONEMES[1]} symbols")
    for column, row in enumerate(["peak (MiB)", f"after {IDLE_SECONDS} idle seconds (MiB)", "seconds"]):
        table.compare(row, {engine: found[column] for engine, found in results.items()})
    yield table
