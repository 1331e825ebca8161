"""Runs an export against its module, and refuses one that differs by more than rounding."""

import contextlib
import math
import re
from typing import NamedTuple

import onnx
import torch

from ..errors import Error, Unsupported
from .call import Call, TappedCall, describe_part
from .errors import blaming_module, in_which_mode
from .graph import Axes, Exporter
from .probe import run_export
from .reference import (
    HUGE,
    NORMAL,
    Observed,
    Quantity,
    Results,
    changed_tensors,
    noise_like,
    run_forward,
    run_reference,
)
from .state import STEP_COUNTER, Tensors, restored, stored_tensors

MAX_SAMPLES = 16
TOLERANCE = 1e-3
"""Of the L2 norm of a difference, as a share of that of PyTorch's tensor."""
ROUNDING = 1e-6
JITTERS = (1, -1, 2, -2)
SPREADS = 3
"""A tensor may also differ by so many times as much as jitter moves it in PyTorch."""


class Export(NamedTuple):
    call: Call
    axes: Axes
    trains: bool
    graph: onnx.ModelProto


class Trial(NamedTuple):
    batch: Tensors
    earlier: Tensors | None = None
    """A batch that the module meets first, which shows state that the export does not have."""


def export_mode(exporter: Exporter, trains: bool) -> Export:
    """The module is in training mode, before and after."""
    call = exporter.call
    with restored(call.module):
        if not trains:
            call.module.eval()
        with blaming_module(f"the example {in_which_mode(trains)}"):
            changed = changed_tensors(call, _first_batch(call))
        return Export(call, exporter.axes, trains, exporter.graph(changed, trains))


def check(exports: list[Export]) -> None:
    call, axes, *_ = exports[0]
    first = _first_batch(call)
    for trial in Trial(first), Trial(_second_batch(call, first, axes), first):
        for export in exports:
            if faults := _differences(export, trial):
                raise Unsupported(_describe(export, trial, *next(iter(faults.items()))))


def _samples(inputs: Tensors, count: int) -> Tensors:
    return {name: tensor[torch.arange(count) % len(tensor)] for name, tensor in inputs.items()}


def _size(batch: Tensors) -> int:
    return len(next(iter(batch.values())))


def _takes(call: Call, batch: Tensors) -> bool:
    try:
        changed_tensors(call, batch)
    except Exception:  # Modules reject a size in any way at all.
        return False
    return True


def _first_batch(call: Call) -> Tensors:
    if _size(call.inputs) > MAX_SAMPLES and _takes(call, part := _samples(call.inputs, MAX_SAMPLES)):
        return part
    return call.inputs


def _second_batch(call: Call, first: Tensors, axes: Axes) -> Tensors:
    """Of another size, and one shorter along the other open axes, as far as the module takes that."""
    shorter = dict(first)
    for name, tensor in first.items():
        for axis in axes[name][1:]:
            shorter[name] = shorter[name].narrow(
                axis, 0, max(tensor.shape[axis] - 1, min(tensor.shape[axis], 2))
            )
    sizes = 4 if _size(first) == 3 else 3, 2 * _size(first)
    batches = (_samples(inputs, size) for size in sizes for inputs in (shorter, first))
    return next((batch for batch in batches if _takes(call, batch)), first)


def _wake(module: torch.nn.Module) -> None:
    """A layer that starts at zero hides all that comes before it."""
    for tensor in module.parameters():
        if tensor.requires_grad and not tensor.any():
            tensor.data = noise_like(tensor, NORMAL) / 16


def _describe(export: Export, trial: Trial, fault: Quantity, share: float) -> str:
    what = {"output": "the output", "gradient": "the gradient of", "change": "the change in"}[fault.kind]
    amount = f"is off by {share:.1%}" if share < 100 else "does not match"
    place = describe_part(export.call.module, _first_to_differ(export, trial, fault))
    step = "in a second step, " if trial.earlier else ""
    return (
        f"the export differs from PyTorch {in_which_mode(export.trains)}, first in {place}: "
        f"{step}on a batch of {_size(trial.batch)}, {what} '{fault.name}' {amount}"
    )


def _first_to_differ(export: Export, trial: Trial, fault: Quantity) -> str:
    """Exports the module once more, with a tap on all that passes between its parts."""
    call, faults = TappedCall(export.call), {}
    with contextlib.suppress(Error):  # The fault is worth more than what went wrong in the search for it.
        faults = _differences(export_mode(Exporter(call, export.axes), export.trains), trial)
    for name, tap in call.taps.items():
        if Quantity("output", name) in faults:
            return tap.giver
    for name, tap in reversed(call.taps.items()):
        if fault.kind == "gradient" and Quantity("gradient", name) in faults:
            return tap.taker
    owners = (tap.giver for tap in call.taps.values() if fault.name.startswith(tap.giver + "."))
    return max(owners, key=len, default="")


def _differences(export: Export, trial: Trial) -> dict[Quantity, float]:
    """Each result that is wrong, with its error as a share of its norm."""
    call, trains, batch = export.call, export.trains, trial.batch
    with restored(call.module), blaming_module(f"a batch of {_size(batch)} {in_which_mode(trains)}"):
        if trial.earlier:
            run_forward(call, trial.earlier, Observed())
            _wake(call.module)
        # A trainer has the tensors of training mode, even where `eval` changes them.
        tensors = {name: tensor.detach().clone() for name, tensor in stored_tensors(call.module).items()}
        if not trains:
            call.module.eval()
        reference = run_reference(call, batch, trains)
        try:
            results = run_export(export.graph, tensors, batch, reference)
        except Error as error:
            cause = re.sub(r"^cannot load '.*?': ", "", str(error))  # The file was a temporary one.
            raise type(error)(f"the module's export fails {in_which_mode(trains)}: {cause}") from None
        wanted = {
            quantity: tensor
            for quantity, tensor in reference.results.items()
            if quantity in results
            or quantity.kind != "change"
            or (reference.loss_terms and not quantity.name.endswith(STEP_COUNTER))
        }
        errors = {quantity: _distance(results.get(quantity), wanted[quantity]) for quantity in wanted}
        floors = _rounding(wanted, tensors)
        faults = [one for one in wanted if errors[one] > TOLERANCE * _norm(wanted[one]) + floors[one]]
        # A ReLU near zero, or a batch norm of few values, makes much of rounding. So it does in PyTorch.
        for jitter in JITTERS:
            if faults:
                moved = run_reference(call, batch, trains, jitter).results
                faults = [one for one in faults if not _is_within(errors[one], moved.get(one), wanted[one])]
    return {one: errors[one] / _norm(wanted[one]) if _norm(wanted[one]) else math.inf for one in faults}


def _is_within(error: float, moved: torch.Tensor | None, wanted: torch.Tensor) -> bool:
    return error <= SPREADS * _distance(moved, wanted) < math.inf


def _rounding(wanted: Results, tensors: Tensors) -> dict[Quantity, float]:
    """A change is rounded with its tensor. A gradient that should be zero is rounded with the others."""
    gradients = [tensor for (kind, _), tensor in wanted.items() if kind == "gradient"]
    typical = math.hypot(*map(_norm, gradients)) / math.sqrt(sum(map(torch.numel, gradients)) or 1)
    floors = dict.fromkeys(wanted, 0.0)
    for quantity, tensor in wanted.items():
        if quantity.kind == "change":
            floors[quantity] = ROUNDING * _norm(tensors[quantity.name])
        elif quantity.kind == "gradient":
            floors[quantity] = ROUNDING * typical * math.sqrt(tensor.numel())
    return floors


def _norm(tensor: torch.Tensor) -> float:
    values = tensor.detach().double()
    return float(torch.where(values.abs() < HUGE, values, 0).norm())


def _distance(got: torch.Tensor | None, wanted: torch.Tensor) -> float:
    """Where PyTorch has NaN, anything will do. What the export does not give is zero."""
    wanted = wanted.cpu().double()
    got = torch.zeros_like(wanted) if got is None else got.cpu().double()
    if got.shape != wanted.shape:
        return math.inf
    distance = float(torch.where(wanted.isnan() | (got == wanted), 0, got - wanted).norm())
    return math.inf if math.isnan(distance) else distance
