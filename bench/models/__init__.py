"""Reference models by name, made on first use and kept in the user's cache."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Inputs that took no part in calibration, and the float model's first output for them.
Check = tuple[dict[str, NDArray[Any]], NDArray[Any]]
EXPECTED = "expected output"


@dataclass(frozen=True)
class Model:
    """A folder that holds `model.onnx` and `inputs/<input name>.npy`. A quantised model has `checks/` too."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def samples_file(self) -> Path:
        """Only a model to tune has it."""
        return self.folder / "samples.npz"

    @property
    def input_files(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(self.folder.glob("inputs/*.npy"))}

    def inputs(self) -> dict[str, NDArray[Any]]:
        return {name: np.load(file) for name, file in self.input_files.items()}

    def save_inputs(self, inputs: dict[str, NDArray[Any]]) -> None:
        (self.folder / "inputs").mkdir()
        for name, array in inputs.items():
            np.save(self.folder / "inputs" / f"{name}.npy", array)

    def checks(self) -> list[Check]:
        batches = [dict(np.load(file)) for file in sorted(self.folder.glob("checks/*.npz"))]
        return [(batch, batch.pop(EXPECTED)) for batch in batches]

    def save_checks(self, checks: list[Check]) -> None:
        (self.folder / "checks").mkdir()
        for index, (inputs, expected) in enumerate(checks):
            np.savez(
                self.folder / "checks" / f"{index}.npz", allow_pickle=False, **inputs, **{EXPECTED: expected}
            )


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ACTORFLOW_CACHE") or user_cache / "actorflow") / "models"


def get(name: str) -> Model:
    """Returns the named model, making it first if the cache lacks it."""
    model = Model(cache_folder() / name)
    if model.path.exists():
        return model

    # Imported late, so that using a cached model needs no PyTorch.
    from .catalog import MAKERS

    if name not in MAKERS:
        raise ValueError(f"unknown model '{name}'; choose from {', '.join(MAKERS)}")
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=cache_folder()) as scratch:
        draft = Model(Path(scratch) / name)
        draft.folder.mkdir()
        MAKERS[name](draft)
        try:
            draft.folder.rename(model.folder)
        except OSError:
            if not model.path.exists():  # Losing a race to another process is no failure.
                raise
    return model
