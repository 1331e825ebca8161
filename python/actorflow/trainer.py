"""Trains a model on any number of ranks."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from . import _native
from .dumping import Path, flushed_at_exit
from .engine import Engine, Source, checked_source
from .errors import Error
from .pytorch import load_weights
from .records import Explanation
from .train_options import TrainOptions, native_train_options

if TYPE_CHECKING:
    import torch

Batch = Mapping[str, Any] | Sequence[Any]
"""Arrays by name, or in the order of `Trainer.array_names`. A list of those is a batch in parts."""
Data = Path | Batch | Iterable[Batch]
"""An npz file, whole arrays or their npy files, or any iterable of batches."""


class StepReport(NamedTuple):
    step: int
    loss: float
    """The mean over the global batch, before the update."""
    learning_rate: float
    gradient_norm: float | None
    """Before clipping. Only where clipping or loss scaling needs it."""
    loss_scale: float
    is_skipped: bool
    virtual_ms: float | None
    """How long it would have taken, where the trainer was given a cluster."""


class Evaluation(NamedTuple):
    loss: float
    accuracy: float | None
    samples: int


class FitResult(NamedTuple):
    steps: list[StepReport]
    step_ms: float
    is_stopped: bool
    evaluations: dict[int, Evaluation]
    """Of `eval_data`, by the number of steps that came before each."""

    @property
    def losses(self) -> list[float]:
        return [report.loss for report in self.steps]

    @property
    def skipped_steps(self) -> list[int]:
        """The global steps that left the weights alone."""
        return [report.step for report in self.steps if report.is_skipped]


class Trainer(_native.Trainer):
    """Trains a model from the path of an ONNX file, from its bytes, or from a built graph.

    All ranks live in this process, unless `mpirun` started it: then each process is one rank, and all make
    the same calls with the same data. No call holds the GIL while it computes.
    """

    # With no `__dict__`, `trainer.lr = 0` is an error and not a new attribute that nothing reads.
    __slots__ = ("__weakref__",)

    def __init__(self, model: Source, engine: Engine | None = None, **options: Unpack[TrainOptions]) -> None:
        super().__init__(engine or Engine(), checked_source(model), native_train_options(options))
        flushed_at_exit.add(self)

    def step(self, batch: Batch, *, lr: float | None = None) -> StepReport:
        """One update from one global batch, which may come in parts of different lengths.

        `lr` takes the place of the schedule's learning rate, for this step.
        """
        return StepReport(*self._step(self._parts(batch), lr))

    def fit(
        self,
        data: Data,
        *,
        batch: int | None = None,
        steps: int | None = None,
        epochs: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        output: Path | None = None,
        checkpoint_every: int = 0,
        keep_checkpoints: int = 0,
        eval_data: Path | Batch | None = None,
        eval_every: int = 0,
        csv: Path | None = None,
        overwrite: bool = False,
        on_step: Callable[[StepReport], object] | None = None,
    ) -> FitResult:
        """Steps through the data, from where the last fit or the checkpoint left off.

        With `batch`, the data is a file or whole arrays. Without, it is an iterable of batches, such as a
        DataLoader, which is started again for each epoch; an iterator is taken where it stands.

        `steps` and `epochs` are totals, and the first that is reached ends the fit; with neither, it goes to
        the end of the epoch. So does `on_step` returning False, or Ctrl-C once the step has finished. However
        it ends but by an error, the folder `output` gets a checkpoint and `model.onnx`. Those of another job
        are replaced only with `overwrite`. Under fp16, it is an error if the job has skipped every step.
        """
        if min(steps or 0, epochs or 0, checkpoint_every, keep_checkpoints, eval_every) < 0:
            raise Error("steps, epochs and the other counts cannot be negative")
        if (eval_data is None) != (eval_every == 0):
            raise Error("eval_data and eval_every need each other")
        options = _native.FitOptions(steps, epochs, output, checkpoint_every, overwrite)
        options.keep_checkpoints, options.csv = keep_checkpoints, csv or ""
        if eval_data is not None:
            options.evaluate_every(eval_every, self._dataset(eval_data))
        report = None if on_step is None else lambda fields: on_step(StepReport(*fields))
        if batch is not None:
            result = self._fit_dataset(self._dataset(data), batch, shuffle, drop_last, options, report)
        elif isinstance(data, str | os.PathLike | Mapping) or self._is_whole(data):
            raise TypeError("a file or whole arrays need batch=N")
        else:
            result = self._fit_batches(lambda done: self._batches(data, done), _length(data), options, report)
        reports, step_ms, is_stopped, scores = result
        evaluations = {step: Evaluation(*fields) for step, fields in scores.items()}
        return FitResult([StepReport(*fields) for fields in reports], step_ms, is_stopped, evaluations)

    def evaluate(self, data: Data, *, batch: int | None = None) -> Evaluation:
        """The mean loss in inference mode, and for cross-entropy the accuracy. It advances no step."""
        if batch is not None or isinstance(data, str | os.PathLike | Mapping) or self._is_whole(data):
            return Evaluation(*self._evaluate_dataset(self._dataset(data), batch or 0))
        return Evaluation(*self._evaluate_batches(self._batches(data, 0)))

    def load_into(self, module: "torch.nn.Module") -> None:
        """Copies the weights and the running statistics into the module that `from_torch` exported."""
        load_weights(module, self.weights())

    def explain(self, rank: int | None = None, *, batch: int | None = None) -> Explanation:
        """One rank's plan. Before the first step, this plans the job for a global batch of `batch`."""
        return Explanation(*self._explain(batch or 0, rank))

    def _named(self, batch: object) -> dict[str, Any]:
        names = self.array_names
        if isinstance(batch, tuple | list) and len(batch) == 2 and isinstance(batch[0], Mapping):
            batch = {**batch[0], "labels": batch[1]}
        if not isinstance(batch, Mapping):
            arrays = batch if isinstance(batch, tuple | list) else [batch]
            if len(arrays) != len(names):
                raise Error(f"a batch has {len(arrays)} arrays, but the model needs {names}")
            return dict(zip(names, arrays, strict=True))
        if missing := [name for name in names if name not in batch]:
            raise Error(f"the data has no array '{missing[0]}'; it has {list(batch)}, and needs {names}")
        if len(batch) > len(names):
            warnings.warn(f"the model does not take {sorted(batch.keys() - set(names))}", stacklevel=4)
        return {name: batch[name] for name in names}

    def _parts(self, batch: object) -> list[dict[str, Any]]:
        if isinstance(batch, list) and all(isinstance(part, Mapping | tuple) for part in batch):
            return [self._named(part) for part in batch]
        return [self._named(batch)]

    def _is_whole(self, data: object) -> bool:
        return isinstance(data, tuple) and all(hasattr(array, "shape") for array in data)

    def _batches(self, data: Iterable[object], done: int) -> Iterator[list[dict[str, Any]]]:
        return map(self._parts, itertools.islice(data, 0 if isinstance(data, Iterator) else done, None))

    def _dataset(self, data: object) -> _native.Dataset:
        if isinstance(data, str | os.PathLike):
            return _native.Dataset({}, [os.fspath(data)], self.array_names)
        if not isinstance(data, Mapping | tuple | list):
            raise TypeError(
                f"batch=N is for a file or whole arrays, and {type(data).__name__} has its own batches"
            )
        arrays = self._named(data)
        files = {
            name: arrays.pop(name) for name in list(arrays) if isinstance(arrays[name], str | os.PathLike)
        }
        return _native.Dataset(
            arrays, [f"{name}={os.fspath(file)}" for name, file in files.items()], list(files)
        )


def _length(data: object) -> int | None:
    try:
        return len(data) if isinstance(data, Sized) and not isinstance(data, Iterator) else None
    except TypeError:  # A DataLoader over a dataset that has no length.
        return None
