"""Finds the fastest mix of float32, bfloat16 and int8 that holds a tolerance."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from .dumping import Path
from .engine import Engine, Source, checked_source
from .records import Report

Samples = Path | Mapping[str, Any] | Iterable[Mapping[str, Any]]


class TuningReport(Report):
    """The keys of `actorflow tune --json`. It prints as that command does."""

    __slots__ = ()


class TunedModel(bytes):
    """The bytes of an ONNX file, with what each node chose."""

    report: TuningReport


def tune(
    model: Source,
    samples: Samples,
    tolerance: float = 0.01,
    *,
    output: Path | None = None,
    engine: Engine | None = None,
    verbose: bool = True,
) -> TunedModel:
    """Lowers a float model as far as `tolerance`, the relative L2 error of each output, allows.

    `samples` maps the model's inputs to arrays with the samples along axis 0, or is an .npz file of those.
    It may also be an iterable of the inputs of single runs, whose shapes may differ. The model is written to
    `output`, if that is given. `verbose` shows progress on standard error. Warns if nothing could be lowered.
    """
    tuner = _native.Tuner(engine or Engine(), checked_source(model))
    onnx, fields, table = tuner.tune(_checked(samples, tuner.input_names), tolerance, output, verbose)
    tuned = TunedModel(onnx)
    tuned.report = TuningReport(fields, table)
    if tuned.report.warning:
        warnings.warn(tuned.report.warning, stacklevel=2)
    return tuned


def _checked(samples: Samples, names: list[str]) -> Samples:
    if isinstance(samples, str | os.PathLike):
        return samples
    if isinstance(samples, Mapping):
        return _only(names, samples)
    runs = list(samples)
    if not all(isinstance(run, Mapping) for run in runs):
        raise TypeError(f"samples are arrays by the names of the model's inputs, which are {names}")
    return [_only(names, run) for run in runs]


def _only(names: list[str], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out labels and the like. Where an input is missing all stay, so that the error can list them."""
    return {name: arrays[name] for name in (names if set(names) <= set(arrays) else arrays)}
