"""The options of sessions and runs. One that only tunes ONNX Runtime is kept, and has no effect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from .._native import Cancellation
from . import errors
from .values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# The entries that change what ONNX Runtime computes, reads or writes, with the values that change nothing.
_ENTRIES_WITH_EFFECTS = {
    "ep.context_enable": ("0",),
    "optimization.enable_cast_chain_elimination": ("0",),
    "optimization.enable_gelu_approximation": ("0",),
    "session.compile_only": ("0",),
    "session.enable_quant_qdq_cleanup": ("0",),
    "session.gqa_value_layout": ("BNSH",),
    "session.load_model_format": ("ONNX",),
    "session.model_external_initializers_file_folder_path": (),
    "session.moe.offload.min_expert_weight": ("0",),
    "session.moe.offload.tail_substitution_threshold": ("0",),
    "session.optimized_model_filepath": (),
    "session.set_denormal_as_zero": ("0",),
}


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise errors.Fail(f"the options have no configuration entry '{key}'")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        if key in _ENTRIES_WITH_EFFECTS and value not in ("", *_ENTRIES_WITH_EFFECTS[key]):
            raise errors.NotImplemented(f"the configuration entry {key}={value} is not supported")
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Such sizes stay open, which gives the same results."""

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replaces an initializer in the models that have it. Each session takes a copy."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        raise errors.NotImplemented(f"'{path}' holds operators for ONNX Runtime, which actorflow cannot load")


@dataclass(slots=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _cancellation: Cancellation = field(default_factory=Cancellation, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While this is set, the runs that have these options stop before their next node."""
        return self._cancellation.is_cancelled

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        if is_set:
            self._cancellation.cancel()
        elif self.terminate:
            self._cancellation = Cancellation()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        raise errors.NotImplemented("LoRA adapters are not supported; feed their weights as inputs")
