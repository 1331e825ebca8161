"""PyTorch's random operators, in terms of uniform and normal numbers alone.

The export is written with these, and so is the run of the module that checks it. Given the same numbers of
those two kinds, both then draw the same.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _uniform_like(x: Tensor) -> Tensor:
    return torch.rand(x.shape, device=x.device)


def bernoulli(x: Tensor, p: Tensor | float | None = None, **_: Any) -> Tensor:
    return (_uniform_like(x) < (x if p is None else p)).to(x.dtype)


def uniform(x: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
    return (_uniform_like(x) * (high - low) + low).to(x.dtype)


def exponential(x: Tensor, rate: float = 1, **_: Any) -> Tensor:
    """Neither zero nor infinite, since Gumbel noise takes its logarithm."""
    return ((_uniform_like(x) + torch.finfo(torch.float32).tiny).log() / -rate).to(x.dtype)


def normal_like(x: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
    return torch.randn_like(x) * std + mean


def normal(mean: Any, std: Any = 1.0, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """No gradient passes through it."""
    if size is not None:
        return torch.randn(size, dtype=options.get("dtype"), device=options.get("device")) * std + mean
    return torch.randn_like(mean + std) * std + mean


def randint(*bounds_and_size: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    low, high, size = (0, *bounds_and_size)[-3:]
    numbers = torch.rand(size, device=options.get("device"))
    return (numbers * (high - low) + low).floor().to(dtype or torch.int64)


def randint_like(x: Tensor, *bounds: int, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return randint(*bounds, x.shape, dtype=dtype or x.dtype, device=x.device)


def randperm(count: int, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return torch.rand([count], device=options.get("device")).argsort(stable=True).to(dtype or torch.int64)


def multinomial(weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Tensor:
    """The classes race, each with an exponential time at the rate of its weight."""
    if not replacement:
        return (weights / exponential(weights)).topk(count).indices
    races = weights.unsqueeze(-2).expand(*weights.shape[:-1], count, -1)
    return (races / exponential(races)).argmax(-1)


DRAWS: dict[Any, Callable[..., Tensor]] = {
    aten.bernoulli: bernoulli,
    aten.uniform: uniform,
    aten.exponential: exponential,
    aten.normal_functional: normal_like,
    aten.normal: normal,
    aten.randint: randint,
    aten.randint_like: randint_like,
    aten.randperm: randperm,
    aten.multinomial: multinomial,
}
DRAWS_IN_PLACE: dict[Any, Callable[..., Tensor]] = {
    aten.bernoulli_: lambda x, p=0.5, **_: bernoulli(x, p),
    aten.uniform_: uniform,
    aten.exponential_: exponential,
    aten.normal_: normal_like,
}
