"""Each engine behind one interface. A process imports only the engine that it times."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Shapes = dict[str, tuple[int, ...]]
Run = Callable[[Arrays], Any]
# Gives a client thread its own way to run one loaded model.
Connect = Callable[[], Run]
# Takes the shapes to fix the inputs at, if any.
Load = Callable[[Path, Shapes], Connect]

OURS, ONNX_RUNTIME, OPENVINO = "actorflow", "ONNX Runtime", "OpenVINO"
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Contender:
    """An engine at one choice of settings, which are the keywords of its function in this file."""

    engine: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""  # Of the contenders that share a label, the best is reported. By default, the engine.

    @property
    def name(self) -> str:
        return self.label or self.engine

    def describe(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "defaults"


def start_actorflow(threads: int | None = None, **options: Any) -> Load:  # noqa: ANN401
    import actorflow

    engine = actorflow.Engine(threads)

    def load(path: Path, shapes: Shapes) -> Connect:
        model = engine.load(path, shapes=shapes, **options)
        return lambda: model.run

    return load


def start_onnx_runtime(
    threads: int = CORES,
    spins: bool = True,
    optimises: bool = True,
    block_base: int = 0,
    keeps_int8: bool = False,
) -> Load:
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load(path: Path, shapes: Shapes) -> Connect:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
        options.add_session_config_entry("session.dynamic_block_base", str(block_base))
        options.add_session_config_entry("session.qdqisint8allowed", str(int(keeps_int8)))
        if not optimises:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        open_session = partial(onnxruntime.InferenceSession, path, options, ["CPUExecutionProvider"])
        for declared in open_session().get_inputs() if shapes else []:
            for symbol, size in zip(declared.shape, shapes[declared.name], strict=True):
                if isinstance(symbol, str):
                    options.add_free_dimension_override_by_name(symbol, size)
        session = open_session()
        return lambda: partial(session.run, [output.name for output in session.get_outputs()])

    return load


def start_openvino(
    threads: int = CORES,
    streams: int = 1,
    hint: str = "LATENCY",
    mode: str = "ACCURACY",
    precision: str = "f32",
) -> Load:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses its stub.
    import openvino

    core = openvino.Core()
    config = {
        "INFERENCE_PRECISION_HINT": precision,
        "EXECUTION_MODE_HINT": mode,
        "PERFORMANCE_HINT": hint,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    } | ({"NUM_STREAMS": str(streams)} if streams else {})

    def load(path: Path, shapes: Shapes) -> Connect:
        model = core.read_model(path)
        if shapes:
            model.reshape({name: list(shape) for name, shape in shapes.items()})
        compiled = core.compile_model(model, "CPU", config)
        return lambda: partial(compiled.create_infer_request().infer, share_inputs=True, share_outputs=True)

    return load


ENGINES: dict[str, Callable[..., Load]] = {
    OURS: start_actorflow,
    ONNX_RUNTIME: start_onnx_runtime,
    OPENVINO: start_openvino,
}


def start(contender: Contender) -> Load:
    return ENGINES[contender.engine](**contender.settings)


def outputs_of(run: Run, inputs: Arrays) -> list[NDArray[Any]]:
    result = run(inputs)
    return list(result.values() if isinstance(result, Mapping) else result)
