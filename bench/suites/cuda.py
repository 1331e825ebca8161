"""The cuda target beside torch.compile with CUDA graphs, in float16, with the inputs on the device."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from ..engines import OURS
from ..report import Table
from . import Options

if TYPE_CHECKING:
    from actorflow import Engine, Model

    from ..models.export import Network, Tensors

MODELS = ["resnet50", "bert"]
BATCHES = (1, 64)
CLIENTS = 8
RIVAL = "torch.compile"
Precision = Literal["keep", "fp16"]
Result = TypeVar("Result")
TOLERANCES: dict[Precision, float] = {"keep": 1e-4, "fp16": 2e-2}


class Timing(NamedTuple):
    first_result_s: float
    latency_ms: float
    runs_per_second: float


def network(name: str) -> "Network":
    """The same seeded random weights in every process, so that nothing is downloaded."""
    import torch
    import transformers

    from ..models.export import Network
    from ..models.transformer import TOKEN_AXES, Positional
    from ..models.vision import calibrated

    torch.manual_seed(0)
    if name == "resnet50":
        return calibrated(name)
    inputs, outputs = list(example(name, 1)), ["last_hidden_state"]
    module = Positional(transformers.BertModel(transformers.BertConfig()), inputs, outputs)
    return Network(
        module.eval(), outputs, example(name, 1), example(name, 2), dict.fromkeys(inputs, TOKEN_AXES)
    )


def example(name: str, batch: int) -> "Tensors":
    import torch

    if name == "resnet50":
        from ..models.vision import photographs

        return {"image": photographs(batch, 224)}
    ids = torch.randint(30000, (batch, 128))
    mask = torch.arange(128) < torch.randint(64, 128, (batch, 1))
    return {"input_ids": ids, "attention_mask": mask.long(), "token_type_ids": torch.zeros_like(ids)}


def on_device(name: str, batch: int) -> "Tensors":
    return {key: tensor.cuda() for key, tensor in example(name, batch).items()}


def export(name: str, path: Path) -> None:
    import torch

    from ..models.export import dynamo

    exported = network(name)
    exported.module.eval()
    with torch.no_grad():
        dynamo(exported, path)


def errors(name: str, path: Path) -> dict[tuple[int, Precision], tuple[float, int]]:
    """By batch and precision: the distance from PyTorch's float32, and the nodes left on the CPU."""
    import torch

    import actorflow

    from ..models.export import distance

    torch.backends.cudnn.allow_tf32 = False
    module, found = network(name).module.eval().cuda(), {}
    for batch in BATCHES:
        inputs = on_device(name, batch)
        with torch.no_grad():
            expected = module(*inputs.values())
        expected = expected[0] if isinstance(expected, tuple) else expected
        for precision in TOLERANCES:
            model = load(actorflow.Engine(), path, inputs, precision)
            first, _, replayed = (torch.from_dlpack(*model.run(inputs).values()) for _ in range(3))
            if not torch.equal(first, replayed):
                raise RuntimeError(f"{name}: a replayed run gave other bits")
            on_cpu = sum(node["op"] in ("ToHost", "ToDevice") for node in model.explain()["nodes"])
            found[batch, precision] = distance(first, expected), on_cpu
    return found


def load(engine: "Engine", path: Path, inputs: "Tensors", precision: Precision) -> "Model":
    shapes = {key: tuple(tensor.shape) for key, tensor in inputs.items()}
    return engine.load(path, target="cuda", precision=precision, shapes=shapes)


def median_ms(run: Callable[[], object], seconds: float) -> float:
    for _ in range(20):
        run()
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def time_ours(name: str, batch: int, path: Path, seconds: float) -> Timing:
    import actorflow

    inputs = on_device(name, batch)
    start = time.perf_counter()
    model = load(actorflow.Engine(), path, inputs, "fp16")
    model.run(inputs)
    first = time.perf_counter() - start
    latency = median_ms(lambda: model.run(inputs), seconds)
    return Timing(
        first,
        latency,
        actorflow.benchmark([(model, inputs)], clients=CLIENTS, seconds=seconds).runs_per_second,
    )


def time_rival(name: str, batch: int, path: Path, seconds: float) -> Timing:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(path.with_name(f"inductor-{name}-{batch}"))
    import torch

    module = network(name).module.eval().cuda().half().to(memory_format=torch.channels_last)
    inputs = [
        tensor.half().to(memory_format=torch.channels_last) if tensor.is_floating_point() else tensor
        for tensor in on_device(name, batch).values()
    ]
    compiled = torch.compile(module, mode="reduce-overhead")

    def run(count: int = 1) -> None:
        for _ in range(count):
            compiled(*inputs)
        torch.cuda.synchronize()

    with torch.no_grad():
        start = time.perf_counter()
        run()
        first = time.perf_counter() - start
        latency = median_ms(run, seconds)
        return Timing(first, latency, 1e3 * CLIENTS / median_ms(lambda: run(CLIENTS), seconds))


def afresh(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def gpu_name() -> str | None:
    import torch

    return (
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}" if torch.cuda.is_available() else None
    )


def run(options: Options) -> Iterator[Table]:
    accuracy = Table("On the GPU: distance from PyTorch in float32")
    latency, first = Table("On the GPU: latency in float16 (ms)"), Table("On the GPU: first result (s)")
    throughput = Table(f"On the GPU: runs a second with {CLIENTS} clients")
    gpu = afresh(gpu_name)
    latency.note(gpu or "Skipped: PyTorch sees no GPU.")
    if gpu is None:
        yield latency
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in MODELS if name in (options.models or MODELS)):
            afresh(export, name, path := Path(folder) / f"{name}.onnx")
            for (batch, precision), (error, copies) in afresh(errors, name, path).items():
                accuracy.rows.setdefault(row := f"{name}, batch {batch}", {})[precision] = f"{error:.1e}"
                if not error <= TOLERANCES[precision] or copies:
                    accuracy.note(
                        f"{row} at {precision} is off by {error:.1e}, with {copies} copies", is_fault=True
                    )
            for batch in BATCHES:
                row, timers = f"{name}, batch {batch}", {OURS: time_ours, RIVAL: time_rival}
                timings = {
                    key: afresh(timer, name, batch, path, options.seconds) for key, timer in timers.items()
                }
                latency.compare(row, {key: timing.latency_ms for key, timing in timings.items()})
                first.compare(row, {key: timing.first_result_s for key, timing in timings.items()})
                if batch == 1:
                    rates = {key: timing.runs_per_second for key, timing in timings.items()}
                    throughput.compare(row, rates, more_is_better=True)
    throughput.note(
        f"{RIVAL} takes its clients' runs back to back on one stream, and waits once for them all."
    )
    yield from (accuracy, latency, first, throughput)
