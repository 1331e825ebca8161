"""Float models at precision="bf16" against OpenVINO's bfloat16, beside our float32 and our greedy plan."""

from collections.abc import Iterator
from pathlib import Path

from ..accuracy import error_cells, fastest_results
from ..engines import ONNX_RUNTIME, OPENVINO, OURS, Contender
from ..race import load
from ..report import Table
from ..workers import Worker
from . import Options

MODELS = "resnet50 mobilenet_v2-pretrained convnext_tiny minilm bert vit"
FLOAT32, GREEDY = "our float32", "greedy plan"
CONTENDERS = [
    Contender(OURS, {"precision": "bf16"}),
    Contender(OPENVINO, {"mode": "PERFORMANCE", "precision": "bf16"}),
    Contender(OURS, label=FLOAT32),
    Contender(OURS, {"precision": "bf16", "greedy": True}, GREEDY),
]
# What `actorflow diff` allows a bfloat16 tensor.
MAX_ERROR = 0.1


def run(options: Options) -> Iterator[Table]:
    table = Table("bfloat16 (ms, and relative L2 error against ONNX Runtime's float32)")
    is_native = bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
    if not is_native:
        table.note("This processor has no bfloat16 instructions, so the ratio is to our own float32.")
    raced = (OURS, OPENVINO if is_native else FLOAT32)
    for case in options.cases(MODELS, is_static=True):
        with Worker(Contender(ONNX_RUNTIME)) as worker:
            checks = [(case.inputs, worker.call(load, [case])[0])]
        results = fastest_results(table, CONTENDERS, case, checks, options.seconds)
        times = {name: result.ms for name, result in results.items()}
        table.compare(case.name, {name: times.pop(name) for name in raced if name in times})
        lowered = {name: results[name] for name in (OURS, OPENVINO) if name in results}
        table.rows[case.name] |= times | error_cells(lowered)
        if OURS in results and not results[OURS].error <= MAX_ERROR:
            table.note(f"{case.name}: the error is past {MAX_ERROR}", is_fault=True)
    yield table
