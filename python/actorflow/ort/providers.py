"""Execution providers, which stand for the engine's targets."""

import ctypes
import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from .. import _native
from ..engine import ModelOptions
from . import errors

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, object]]]
ProviderOptions = Sequence[Mapping[str, object]]


@functools.cache
def _has_cuda() -> bool:
    # It only looks for the driver, since starting CUDA would choose a device and rule out a fork.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return (Path(_native.__file__).parent / "lib/libactorflow_cuda.so").exists()


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if _has_cuda() else "CPU"


def chosen_providers(
    providers: Providers | None, provider_options: ProviderOptions | None
) -> dict[str, dict[str, str]]:
    """The first one that is available, and the CPU's, each with its options. It warns of missing ones."""
    if isinstance(providers, str):
        raise ValueError(f"the providers must be a list, such as ['{providers}']")
    pairs = [(provider, {}) if isinstance(provider, str) else provider for provider in providers or []]
    if pairs and provider_options is not None:
        if len(provider_options) != len(pairs):
            raise ValueError(f"there are {len(pairs)} providers, but {len(provider_options)} sets of options")
        pairs = [(name, options) for (name, _), options in zip(pairs, provider_options, strict=True)]
    for name, options in pairs:
        if name == CPU:
            break
        if name in get_available_providers():
            return {name: {"device_id": "0"} | {key: str(value) for key, value in options.items()}, CPU: {}}
        warnings.warn(f"{name} is not available; the providers are {get_available_providers()}", stacklevel=4)
    return {CPU: {}}


def target_options(providers: Mapping[str, Mapping[str, str]]) -> ModelOptions:
    if CUDA not in providers:
        return {}
    options = providers[CUDA]
    if options.get("user_compute_stream", "0") != "0":
        raise errors.NotImplemented("user_compute_stream is not supported; runs follow CUDA's default stream")
    allows_tf32 = options.get("use_tf32") in ("1", "True", "true")
    return {"target": "cuda", "device": int(options["device_id"]), "allows_tf32": allows_tf32}
