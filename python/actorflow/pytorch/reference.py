"""What PyTorch itself computes for a batch, with random numbers that the export can be given too."""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..errors import Unsupported
from .call import Call, tensors_in
from .random import DRAWS, DRAWS_IN_PLACE, bernoulli
from .state import Tensors, restored, stored_tensors, trained_names

aten = torch.ops.aten

# Element i of any random tensor is entry i of one of these, round and round, so no draw has to be paired with
# its node. The length is a prime. Stochastic depth keeps the first sample, and drops the second.
UNIFORM = np.concatenate([[0.013, 0.987], np.random.default_rng(0).uniform(size=4097)]).astype(np.float32)
NORMAL = np.random.default_rng(1).normal(size=len(UNIFORM)).astype(np.float32)
TABLES = {aten.rand: UNIFORM, aten.rand_like: UNIFORM, aten.randn: NORMAL, aten.randn_like: NORMAL}

HUGE = 1e30
"""An output past this is a mask's filling, and is left out of the loss."""
JITTER = 1e-5
"""Well above what another order of summation changes, as a share of a tensor's typical element."""
SUMS = ("mm", "convolution", "norm", "softmax", "attention")
"""Parts of the names of the operators whose results depend on that order."""


class Quantity(NamedTuple):
    kind: str
    """`output`, `gradient` or `change`."""
    name: str


Results = dict[Quantity, torch.Tensor]


class Reference(NamedTuple):
    results: Results
    loss_terms: list[str]
    """The outputs whose gradients are normal numbers."""


def noise_like(x: torch.Tensor, table: np.typing.NDArray[np.float32]) -> torch.Tensor:
    return torch.from_numpy(np.resize(table, tuple(x.shape))).to(x.device, x.dtype)


class Observed(TorchDispatchMode):  # type: ignore[misc]
    """Draws from the tables, and notes which memory is written.

    Each `jitter` but 0 disturbs sums in its own way, and its negative in the opposite way.
    """

    def __init__(self, jitter: int = 0) -> None:
        super().__init__()
        self.written: set[int] = set()
        self.jitter, self.generator = jitter, torch.Generator().manual_seed(abs(jitter))

    def __torch_dispatch__(self, op: Any, _: object, args: Sequence[Any] = (), kwargs: Any = None) -> object:
        kwargs, family = kwargs or {}, op.overloadpacket
        given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
        for argument in op._schema.arguments:
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.written.update(map(_memory_of, tensors_in(given.get(argument.name))))
        if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in family.__name__:
            with self:
                return (
                    self._draw(op, args, kwargs)
                    if family not in TABLES
                    else _draw_from_table(op, args, kwargs)
                )
        result = op(*args, **kwargs)
        if self.jitter and any(part in family.__name__ for part in SUMS):
            for tensor in tensors_in(result):
                self._disturb(tensor)
        return result

    def _draw(self, op: Any, args: Sequence[Any], kwargs: Any) -> object:
        family = op.overloadpacket
        if family in DRAWS:
            return DRAWS[family](*args, **kwargs)
        if family in DRAWS_IN_PLACE:
            return args[0].copy_(DRAWS_IN_PLACE[family](*args, **kwargs))
        if family is aten.native_dropout:
            x, ratio, _ = args
            kept = bernoulli(x, 1 - ratio)
            return x * kept / (1 - ratio), kept.bool()
        raise Unsupported(f"the random operator {family.__name__} is not supported")

    def _disturb(self, tensor: torch.Tensor) -> None:
        if tensor.is_floating_point() and tensor.layout == torch.strided and tensor.numel():
            sizes = torch.where(tensor.abs() < HUGE, tensor.abs(), 0)
            signs = torch.randint(2, tensor.shape, generator=self.generator).to(tensor) * 2 - 1
            tensor += signs * (sizes > 0) * sizes.mean() * math.copysign(JITTER, self.jitter)


def _draw_from_table(op: Any, args: Sequence[Any], kwargs: Any) -> torch.Tensor:
    options = {name: value for name, value in kwargs.items() if name in ("dtype", "device")}
    empty = torch.empty_like if isinstance(args[0], torch.Tensor) else torch.empty
    return noise_like(empty(args[0], **options), TABLES[op.overloadpacket])


def _memory_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


def _python_generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


def run_forward(call: Call, batch: Tensors, observed: Observed) -> tuple[Tensors, list[str]]:
    """The outputs, and the names of the tensors that `forward` wrote or replaced."""
    before = {name: (tensor, tensor.data) for name, tensor in stored_tensors(call.module).items()}
    python, numpy = _python_generators()
    try:
        with observed:
            outputs = call({name: tensor.clone() for name, tensor in batch.items()})
        if repr((python, numpy)) != repr(_python_generators()):
            raise Unsupported("forward draws from Python's or NumPy's random numbers, and not from PyTorch's")
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
    changed, after = [], stored_tensors(call.module)
    for name, (tensor, data) in before.items():
        now = after.get(name, tensor)
        if (now.shape, now.dtype) != (data.shape, data.dtype):
            raise Unsupported(f"forward gives '{name}' another shape or dtype")
        if data.numel() and (_memory_of(now) != _memory_of(data) or _memory_of(data) in observed.written):
            changed.append(name)
    return outputs, changed


def changed_tensors(call: Call, batch: Tensors) -> list[str]:
    with restored(call.module):
        return run_forward(call, batch, Observed())[1]


def run_reference(call: Call, batch: Tensors, trains: bool, jitter: int = 0) -> Reference:
    """It leaves the module as it is."""
    module, observed = call.module, Observed(jitter)
    old = {name: tensor.data for name, tensor in stored_tensors(module).items()}
    with restored(module):
        parameters = {name: module.get_parameter(name) for name in trained_names(module)}
        outputs, changed = run_forward(call, batch, observed)
        results = {Quantity("output", name): tensor.detach().clone() for name, tensor in outputs.items()}
        if not trains:
            return Reference(results, [])
        buffers = dict(module.named_buffers())
        for name, tensor in stored_tensors(module).items():
            if name in old and (name in changed or (name in buffers and not tensor.equal(old[name]))):
                results[Quantity("change", name)] = tensor.detach().double() - old[name].double()
        # A trainer takes its loss from no other output.
        terms = [name for name in dict.fromkeys([next(iter(outputs)), "loss"]) if name in outputs]
        terms = [name for name in terms if outputs[name].requires_grad and outputs[name].isfinite().any()]
        if terms:
            sources = parameters | {name: outputs[name] for name in call.taps}
            results |= _gradients([outputs[name] for name in terms], sources, observed)
        return Reference(results, terms)


def _gradients(terms: list[torch.Tensor], sources: Tensors, observed: Observed) -> Results:
    sources = {name: tensor for name, tensor in sources.items() if tensor.requires_grad}
    seeds = [noise_like(term, NORMAL) * (term.abs() < HUGE) for term in terms]
    with observed:
        gradients = torch.autograd.grad(terms, list(sources.values()), seeds, materialize_grads=True)
    return {Quantity("gradient", name): one.to_dense() for name, one in zip(sources, gradients, strict=True)}
