"""Quantised files against each rival at the best of its settings, with errors against the float model."""

from collections.abc import Iterator
from dataclasses import replace

from .. import models
from ..accuracy import error_cells, fastest_results
from ..engines import ONNX_RUNTIME, OPENVINO, OURS, Contender
from ..report import Table
from . import Options

MODELS = (
    "resnet18-qdq resnet50-qdq mobilenet_v2-qdq efficientnet_b0-qdq inception_v3-qdq "
    "resnet50-qoperator mobilenet_v2-qoperator inception_v3-qoperator "
    "minilm-dynamic minilm-fused-dynamic bert-fused-dynamic smollm2-int4-prompt smollm2-int4-token"
)
GREEDY = "greedy plan"
CONTENDERS = [
    Contender(OURS),
    Contender(ONNX_RUNTIME),
    Contender(ONNX_RUNTIME, {"block_base": 4, "keeps_int8": True}),
    Contender(OPENVINO, {"mode": "PERFORMANCE"}),
    Contender(OPENVINO, {"mode": "PERFORMANCE", "precision": "bf16"}),
    Contender(OURS, {"greedy": True}, GREEDY),
]
MAX_ERROR_RATIO = 1.5


def run(options: Options) -> Iterator[Table]:
    table = Table("Quantised files (ms, and relative L2 error against the float model)")
    for case in options.cases(MODELS):
        checks = models.Model(case.path.parent).checks()
        if not checks or "@" in case.name:
            table.note(f"{case.name} is left out: this suite takes whole quantised models")
            continue
        # A decoder meets a new shape at every token, so no engine is told one.
        is_static = not any(name.startswith("past") for name in case.inputs)
        results = fastest_results(
            table, CONTENDERS, replace(case, is_static=is_static), checks, options.seconds
        )
        greedy = {GREEDY: results.pop(GREEDY).ms} if GREEDY in results else {}
        table.compare(case.name, {name: result.ms for name, result in results.items()})
        table.rows[case.name] |= greedy | error_cells(results)
        ours, theirs = results.get(OURS), results.get(ONNX_RUNTIME)
        if ours and theirs and not ours.error <= MAX_ERROR_RATIO * theirs.error:
            table.note(
                f"{case.name}: the error is past {MAX_ERROR_RATIO} times ONNX Runtime's", is_fault=True
            )
    yield table
