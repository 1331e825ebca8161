"""Tuned models against the fastest rival setting that holds the same tolerance, and the rivals' float32."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import models
from ..accuracy import error_on
from ..engines import ONNX_RUNTIME, OPENVINO, OURS, Contender
from ..race import Case, case_named, latencies, line_up
from ..report import Table
from ..workers import Session, Worker
from . import Options, quantized

TOLERANCE, UNSEEN_SLACK = 0.03, 1.2
# Each model, with the files that ONNX Runtime's quantiser makes of it.
INT8_FILES = {
    "resnet50-tunable": ["resnet50-qdq", "resnet50-qoperator"],
    "mobilenet_v2-tunable": ["mobilenet_v2-qdq", "mobilenet_v2-qoperator"],
    "minilm-tunable": ["minilm-dynamic", "minilm-fused-dynamic"],
    "bert-tunable": ["bert-fused-dynamic"],
}
GREEDY, OUR_FLOAT32, FLOAT32, RIVAL = "greedy plan", "our float32", "rivals' float32", "fastest rival"
ON_TUNED_FILE = [Contender(OURS), Contender(OURS, {"greedy": True}, GREEDY)]
ON_FLOAT_FILE = [
    Contender(OURS, label=OUR_FLOAT32),
    Contender(ONNX_RUNTIME, label=FLOAT32),
    Contender(OPENVINO, label=FLOAT32),
    Contender(OPENVINO, {"mode": "PERFORMANCE", "precision": "bf16"}),
]
ON_INT8_FILES = [contender for contender in quantized.CONTENDERS if contender.engine != OURS]


def tuning_seconds(_: Session, model: models.Model, output: Path) -> float:
    import actorflow

    start = time.perf_counter()
    actorflow.tune(model.path, model.samples_file, TOLERANCE, output=output)
    return time.perf_counter() - start


def add_row(table: Table, case: Case, tuned: Path, seconds: float) -> None:
    model = models.Model(case.path.parent)
    with Worker(Contender(OURS)) as tuner:
        tuning = tuner.call(tuning_seconds, model, tuned)
    entries = [(ON_TUNED_FILE, replace(case, name="tuned", path=tuned)), (ON_FLOAT_FILE, case)]
    entries += [(ON_INT8_FILES, case_named(name, is_static=True)) for name in INT8_FILES.get(case.name, [])]
    with contextlib.ExitStack() as stack:
        files = {
            worker: file.name
            for contenders, file in entries
            for worker in stack.enter_context(line_up(table, contenders, [file], tolerance=float("inf")))
        }
        errors = {worker: worker.call(error_on, model.checks()) for worker in files}
        held = [w for w in files if w.contender.engine == OURS or errors[w] <= UNSEEN_SLACK * TOLERANCE]
        times = latencies(held, seconds)
    slowest_first = sorted(times, key=lambda worker: -times[worker])
    best = {worker.contender.name: worker for worker in slowest_first}
    rival = [worker for worker in slowest_first if worker.contender.engine != OURS][-1]
    if (ours := best.get(OURS)) is None:
        return
    table.compare(case.name, {OURS: times[ours], RIVAL: times[rival]})
    table.rows[case.name] |= {name: times[best[name]] for name in (FLOAT32, OUR_FLOAT32, GREEDY)}
    table.rows[case.name] |= {
        f"over {FLOAT32}": f"{times[best[FLOAT32]] / times[ours]:.2f}x",
        "error": f"{errors[ours]:.3g}",
        "rival's error": f"{errors[rival]:.3g}",
        "tuning (s)": round(tuning),
    }
    setting = f"{rival.contender.engine} ({rival.contender.describe()})"
    table.note(f"{case.name}: the fastest rival is {setting} on {files[rival]}")
    if int8_errors := [errors[worker] for worker, name in files.items() if name not in ("tuned", case.name)]:
        table.rows[case.name]["least error of rivals' int8"] = f"{min(int8_errors):.3g}"
    if not errors[ours] <= UNSEEN_SLACK * TOLERANCE:
        table.note(f"{case.name}: the error is past {UNSEEN_SLACK} times the tolerance", is_fault=True)


def run(options: Options) -> Iterator[Table]:
    table = Table(f"Tuned to {TOLERANCE} (ms, and relative L2 error on unseen samples)")
    for case in options.cases(" ".join(INT8_FILES), is_static=True):
        if "@" in case.name or not models.Model(case.path.parent).samples_file.exists():
            table.note(f"{case.name} is left out: this suite takes whole models that come with samples")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            add_row(table, case, Path(scratch) / "tuned.onnx", options.seconds)
    yield table
