"""Runs and trains ONNX models on negotiating node actors."""

from . import _native
from ._native import Cancellation, DeviceArray, GraphBuilder, Wire
from .comparing import DiffReport, diff, diff_onnxruntime
from .dump_reader import Dump, open_dump
from .dumping import DumpOptions
from .engine import Engine, ModelOptions, inspect
from .errors import Busy, Cancelled, Error, Unsupported
from .model import Model, StatefulModel, benchmark
from .profiling import Comparison, Profile, profile
from .pytorch import diff_torch, from_torch, load_weights
from .records import BenchmarkResult, Explanation, Latency, ModelInfo, Result, TensorInfo
from .reference_dump import write_reference_dump
from .simulator import Prediction, Simulator, collective_us, measure_machine
from .trace import Trace, read_trace
from .train_options import Fault, TrainOptions
from .trainer import Evaluation, FitResult, StepReport, Trainer
from .tuning import TunedModel, TuningReport, tune

__version__ = _native.version()

__all__ = [
    "BenchmarkResult",
    "Busy",
    "Cancellation",
    "Cancelled",
    "Comparison",
    "DeviceArray",
    "DiffReport",
    "Dump",
    "DumpOptions",
    "Engine",
    "Error",
    "Evaluation",
    "Explanation",
    "Fault",
    "FitResult",
    "GraphBuilder",
    "Latency",
    "Model",
    "ModelInfo",
    "ModelOptions",
    "Prediction",
    "Profile",
    "Result",
    "Simulator",
    "StatefulModel",
    "StepReport",
    "TensorInfo",
    "Trace",
    "TrainOptions",
    "Trainer",
    "TunedModel",
    "TuningReport",
    "Unsupported",
    "Wire",
    "benchmark",
    "collective_us",
    "diff",
    "diff_onnxruntime",
    "diff_torch",
    "from_torch",
    "inspect",
    "load_weights",
    "measure_machine",
    "open_dump",
    "profile",
    "read_trace",
    "tune",
    "write_reference_dump",
]


def __getattr__(name: str) -> object:
    # The backend needs the onnx package, which nothing else does.
    if name == "backend":
        import importlib

        return importlib.import_module(".backend", __name__)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
