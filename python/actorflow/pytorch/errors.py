"""Turns the pages that PyTorch's exporter prints and raises into one line."""

import contextlib
import io
import logging
import pathlib
import traceback
import warnings
from collections.abc import Iterator

import onnx_ir
import onnxscript
import torch

from ..errors import Error, Unsupported


def in_which_mode(trains: bool) -> str:
    return "in training mode" if trains else "in eval mode"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns of training mode and of packages that it lacks, and prints a graph if it fails."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def short_errors(trains: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None and not isinstance(cause, Error):
            cause = cause.__cause__
        if isinstance(cause, Error):
            raise type(cause)(f"{cause}{_place_of(cause)}") from None
        if isinstance(cause, AttributeError | ImportError) and not _place_of(cause):
            raise Error(
                f"torch {torch.__version__} does not seem to work with onnxscript {onnxscript.__version__}: "
                f"{summary(cause)}. Try `pip install --upgrade onnxscript`"
            ) from None
        raise Unsupported(
            f"PyTorch cannot export the module {in_which_mode(trains)}: {summary(cause)}"
        ) from None


def summary(error: BaseException) -> str:
    """An exception's first sentences, and where the model's code raised it."""
    if isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        return f"its Python code depends on the values in a tensor{_place_of(error)}"
    line = str(error).strip().replace(":\n- ", ": ", 1).partition("\n")[0]
    return f"{line[:240] or type(error).__name__}{_place_of(error)}"


def _place_of(error: BaseException) -> str:
    ours = pathlib.Path(__file__).parents[1]
    libraries = (ours, *(pathlib.Path(one.__file__ or "").parent for one in (torch, onnx_ir, onnxscript)))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = pathlib.Path(frame.filename)
        if path.is_file() and path.name != "contextlib.py" and not any(map(path.is_relative_to, libraries)):
            return f" ({path.name}, line {frame.lineno})"
    return ""


@contextlib.contextmanager
def blaming_module(what: str) -> Iterator[None]:
    """For running the module itself, whose own exception stays as the cause."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"the module fails on {what}: {summary(error)}") from error
