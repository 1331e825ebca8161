"""ONNX Runtime's Python interface, on one shared engine: `import actorflow.ort as onnxruntime`."""

from . import errors
from .binding import IOBinding
from .environment import set_global_thread_pool_sizes, set_seed, shared_engine
from .installation import VERSION, install
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .providers import get_all_providers, get_available_providers, get_device
from .session import InferenceSession, ModelMetadata, NodeArg
from .values import OrtValue

__version__ = VERSION

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "shared_engine",
]


def get_version_string() -> str:
    return VERSION


def _has_no_effect(*arguments: object, **keywords: object) -> None:
    """The engine has no log and no telemetry, and finds NVIDIA's libraries itself."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _has_no_effect
set_default_logger_severity = set_default_logger_verbosity = _has_no_effect
