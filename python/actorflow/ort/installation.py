"""Makes `import onnxruntime` give this package."""

import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from . import errors
from .element_types import TypeHelper
from .environment import set_global_thread_pool_sizes

NAME = "onnxruntime"
# The release whose interface this package follows. Libraries compare it with the one that they need.
VERSION = "1.32.0"
_INTERNAL_MODULES = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return (
            f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None
        )

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    """Answers the libraries that ask `importlib.metadata` whether ONNX Runtime is installed."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[_Distribution]:
        if context is not None and context.name == NAME:
            yield _Distribution()


def _add_module(name: str, contents: Mapping[str, object], folders: list[str] | None = None) -> None:
    """With `folders` it is a package, whose other modules are looked for there."""
    spec = ModuleSpec(name, None, is_package=folders is not None)
    spec.submodule_search_locations = folders
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(contents)
    parent, _, own_name = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own_name, module)


def _public(module: ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def install(threads: int | None = None) -> None:
    """From here on, `import onnxruntime` gives this package. Call it before importing the libraries that do.

    `threads` is the size of the engine that all sessions share.
    """
    from .. import ort

    if threads is not None:
        set_global_thread_pool_sizes(threads)
    if getattr(sys.modules.get(NAME), "InferenceSession", None) is ort.InferenceSession:
        return
    if sys.modules.get(NAME) is not None:
        warnings.warn(f"{NAME} is already imported, and the modules that imported it keep it", stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]

    # ONNX Runtime's tools, such as its quantiser, are plain Python. If installed, they stay importable.
    installed = importlib.util.find_spec(NAME)
    folders = list(installed.submodule_search_locations or []) if installed else []
    contents = {name: getattr(ort, name) for name in ort.__all__} | {"__version__": VERSION}
    _add_module(NAME, contents | {"__file__": ort.__file__}, folders)
    _add_module(f"{NAME}.capi", {}, [])
    for name in _INTERNAL_MODULES:
        _add_module(f"{NAME}.capi.{name}", _public(errors) | contents)
    if not folders:
        _add_module(f"{NAME}.transformers", {}, [])
        _add_module(f"{NAME}.transformers.io_binding_helper", {"TypeHelper": TypeHelper})
        sys.meta_path.append(_DistributionFinder())
