"""What tracing costs, how analysis grows with a trace, and how well what-if predicts a real rerun."""

import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..engines import CORES, OURS, Contender
from ..race import Case
from ..report import Table
from ..workers import Session, Worker
from . import Options
from .overhead import CHAIN_NODES, chain

TRACED_MODELS = "resnet50"
PREDICTED_MODELS = "resnet50 mobilenet_v2 inception_v3 minilm"
MILLIONS = (1, 2, 5, 10)
BRANCH_SIZE = 1_000_000
TURN_SECONDS = 0.05


@dataclass(frozen=True)
class Setup:
    case: Case
    threads: int = CORES
    is_fused: bool = True


class Runner:
    """A model in an engine of its own, in a worker."""

    def __init__(self, setup: Setup) -> None:
        import actorflow

        self.engine = actorflow.Engine(setup.threads)
        self.model = self.engine.load(
            setup.case.path, disabled_passes=[] if setup.is_fused else ["propose-fusions"]
        )
        self.inputs = setup.case.inputs
        self.runs_a_turn = max(3, round(TURN_SECONDS / min(self.seconds(1) for _ in range(3))))

    def seconds(self, runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            self.model.run(self.inputs)
        return time.perf_counter() - start

    def turn(self, trace: Path | None = None, runs: int = 0) -> float:
        """The mean seconds of a run. With a trace, that includes writing it, but not describing the plan."""
        runs = runs or self.runs_a_turn
        if trace:
            self.engine.start_trace(trace)
        self.seconds(1)
        self.engine.flush()
        seconds = self.seconds(runs)
        start = time.perf_counter()
        self.engine.flush()
        seconds += time.perf_counter() - start
        self.engine.stop_trace()
        return seconds / runs


def medians(seconds: float, *measures: Callable[[], float]) -> list[float]:
    """Takes turns, so that a change in the machine's speed falls on all alike."""
    scores: dict[int, list[float]] = defaultdict(list)
    until = time.perf_counter() + seconds * len(measures)
    while len(scores[0]) < 3 or time.perf_counter() < until:
        for place, measure in enumerate(measures):
            scores[place].append(measure())
    return [statistics.median(values) for values in scores.values()]


def tracing_cost(_: Session, setup: Setup, trace: Path, seconds: float) -> dict[str, float]:
    import actorflow

    runner = Runner(setup)
    off, on = medians(seconds, runner.turn, lambda: runner.turn(trace))
    messages = actorflow.profile(trace).steps[-1]["messages"]
    return {
        "messages a run": messages,
        "off (ms)": off * 1e3,
        "on (ms)": on * 1e3,
        "adds (%)": (on / off - 1) * 100,
        "adds (ns a message)": (on - off) * 1e9 / messages,
    }


def analysis_cost(_: Session, setup: Setup, trace: Path, messages: int) -> dict[str, float]:
    import actorflow

    Runner(setup).turn(trace, messages // CHAIN_NODES)
    start = time.perf_counter()
    profile = actorflow.profile(trace)
    analysed = time.perf_counter()
    profile.what_if("op:Neg=2")
    return {
        "profile (s)": analysed - start,
        "ns a message": (analysed - start) * 1e9 / profile.messages,
        "what-if (s)": time.perf_counter() - analysed,
    }


def prediction(
    _: Session, before: Setup, change: str, after: Setup, trace: Path, seconds: float
) -> dict[str, float]:
    import actorflow

    def step_ms(runner: Runner) -> float:
        runner.turn(trace)
        return float(actorflow.profile(trace).step_ms)

    def predicted_ms(key: str) -> Callable[[], float]:
        return lambda: float(actorflow.profile(trace).what_if(change)[f"{key}_step_ms"])

    old, new = Runner(before), Runner(after)
    traced, predicted, least, most, real = medians(
        seconds,
        lambda: step_ms(old),
        *map(predicted_ms, ("predicted", "least", "most")),
        lambda: step_ms(new),
    )
    return {
        "traced (ms)": traced,
        "predicted (ms)": predicted,
        "at least (ms)": least,
        "at most (ms)": most,
        "rerun (ms)": real,
        "error (%)": (predicted / real - 1) * 100,
    }


def running_sums(path: Path, count: int) -> Path:
    """Each is one thread's work, in proportion to its length. So half the length is twice as fast."""
    import onnx  # Late, since the worker imports this module.

    inputs, outputs = (", ".join(f"float[n{i}] {prefix}{i}" for i in range(count)) for prefix in "xy")
    body = " ".join(f"[sum{i}] y{i} = CumSum(x{i}, axis)" for i in range(count))
    text = f"graph ({inputs}) => ({outputs}) {{ axis = Constant<value_int = 0>() {body} }}"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> ' + text), path)
    return path


def changes(folder: Path, options: Options) -> Iterator[tuple[Setup, str, Setup]]:
    sums = running_sums(folder / "sums.onnx", 3)

    def sized(threads: int, *parts: float) -> Setup:
        inputs = {f"x{i}": np.ones(round(part * BRANCH_SIZE), np.float32) for i, part in enumerate(parts)}
        return Setup(Case("three running sums", sums, inputs), threads)

    yield sized(1, 2, 1, 1), "node:sum0=2", sized(1, 1, 1, 1)
    yield sized(CORES, 4, 0.5, 0.5), "node:sum0=2", sized(CORES, 2, 0.5, 0.5)
    yield sized(1, 2, 1, 1), "op:CumSum=2", sized(1, 1, 0.5, 0.5)
    yield sized(1, 4, 1, 1), f"workers={CORES}", sized(CORES, 4, 1, 1)
    for case in options.cases(PREDICTED_MODELS):
        yield Setup(case, 1), f"workers={CORES}", Setup(case)
        yield Setup(case), "workers=1", Setup(case, 1)


def run(options: Options) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as scratch, Worker(Contender(OURS)) as worker:
        folder = Path(scratch)
        trace, tiny_nodes = folder / "trace", Setup(chain(folder, CHAIN_NODES), is_fused=False)

        table = Table("Tracing")
        for setup in (tiny_nodes, *map(Setup, options.cases(TRACED_MODELS))):
            table.rows[setup.case.name] = {**worker.call(tracing_cost, setup, trace, 3 * options.seconds)}
        yield table

        table = Table("What-if against a rerun")
        for before, change, after in changes(folder, options):
            row = f"{before.case.name} on {before.threads} threads, {change}"
            table.rows[row] = {**worker.call(prediction, before, change, after, trace, options.seconds)}
        yield table

        table = Table("Analysis")
        for millions in MILLIONS:
            table.rows[f"{millions} million messages"] = {
                **worker.call(analysis_cost, tiny_nodes, trace, millions * 10**6)
            }
        yield table
