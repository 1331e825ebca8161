"""Operators for which the exporter's own translation drops an argument, is unstable or has another gradient.

Each is written again with simpler ones. It has its ATen operator's signature, and may return
`NotImplemented` to leave a call to the exporter.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.nn import functional

from .random import DRAWS

Lowering = Callable[..., Any]
Axes = Sequence[int] | None
aten = torch.ops.aten
NONE, MEAN, SUM = range(3)  # ATen's reductions of a loss.

LOWERINGS: dict[Any, Lowering] = {}


def lowers(*operators: Any) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


def node(op: str, *inputs: Tensor | None, **attributes: float) -> Tensor:
    """An ONNX node whose result is like its first input. The graph does not show `detach`."""
    plain = [tensor if tensor is None else tensor.detach() for tensor in inputs]
    like: Any = inputs[0]
    version = 1 if op.startswith("actorflow::") else None
    result = torch.onnx.ops.symbolic(
        op, plain, attributes, dtype=like.dtype, shape=like.shape, version=version
    )
    # The exporter's translations use Python's operators, which the output of a symbolic node lacks.
    return result.clone()


def stop_gradient(x: Tensor) -> Tensor:
    return node("actorflow::StopGradient", x)


def straight_through(value: Tensor, carrier: Tensor) -> Tensor:
    """`value`, with the gradient that `carrier` would have in its place."""
    return node("actorflow::StraightThrough", value, carrier)


# Random numbers


def _without_gradient(draw: Lowering, *args: Any, **kwargs: Any) -> Tensor:
    return stop_gradient(draw(*args, **kwargs))


for _operator, _draw in DRAWS.items():
    _overloads = (getattr(_operator, name) for name in _operator.overloads())
    lowers(*(one for one in _overloads if not one._schema.is_mutable))(
        functools.partial(_without_gradient, _draw) if _operator is aten.normal else _draw
    )


# Functions that the exporter writes as their definitions, which cancel or overflow


@lowers(aten.log1p.default)
def log1p(x: Tensor) -> Tensor:
    rounded = 1 + x
    lost = torch.where(x.abs() < 0.5, (x - (rounded - 1)) / rounded, 0)
    return rounded.log() + stop_gradient(lost)


@lowers(aten.expm1.default, aten.special_expm1.default)
def expm1(x: Tensor) -> Tensor:
    return straight_through((x / 2).tanh() * (x.exp() + 1), x.exp())


@lowers(aten.log_sigmoid.default)
def log_sigmoid(x: Tensor) -> Tensor:
    return -node("Softplus", -x)


@lowers(aten.logaddexp.default)
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(a, b), -1).logsumexp(-1)


@lowers(aten.logaddexp2.default)
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


@lowers(aten.atan2.default)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    is_steep, sign = y.abs() > x.abs(), torch.where(y < 0, -1, 1).to(y.dtype)
    ratio = torch.where(is_steep, -x, y) / torch.where(is_steep, y, torch.where(x == 0, math.inf, x))
    return ratio.atan() + torch.where(is_steep, sign * (math.pi / 2), sign * (x < 0) * math.pi)


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(a: Tensor, b: Any, rounding_mode: str | None = None) -> Any:
    """The exporter divides integers as floats."""
    is_whole = not torch.result_type(a, b).is_floating_point
    return torch.floor_divide(a, b) if is_whole and rounding_mode == "floor" else NotImplemented


# Ties


def _extreme(search: Lowering, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The first of equal elements gets the whole gradient."""
    index = search(x, dim, True)
    value = x.gather(dim, index)
    return (value, index) if keepdim else (value.squeeze(dim), index.squeeze(dim))


lowers(aten.max.dim)(functools.partial(_extreme, torch.argmax))
lowers(aten.min.dim)(functools.partial(_extreme, torch.argmin))


@lowers(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> Any:
    rank = len(sizes)
    if all(size == 1 for size in sizes):
        return tuple(one.unflatten(-1, sizes) for one in _extreme(torch.argmax, x.flatten(-rank), -1, True))
    places = torch.arange(math.prod(x.shape[-rank:]), device=x.device).view(x.shape[-rank:]).expand(x.shape)
    # One axis at a time, from the last, which finds the first of equal elements.
    for axis in range(-1, -rank - 1, -1):
        windows = _adaptive_windows(x.shape[axis], sizes[axis], x.device)
        x, places = (
            one.index_select(axis, windows.flatten()).unflatten(axis, windows.shape) for one in (x, places)
        )
        x, best = _extreme(torch.argmax, x, axis, True)
        x, places = x.squeeze(axis), places.gather(axis, best).squeeze(axis)
    return x, places


def _adaptive_windows(length: int, count: int, device: torch.device) -> Tensor:
    """The indices in each window. A short one repeats its last."""
    bounds = torch.arange(count + 1, device=device)[:, None] * length
    steps = torch.arange((length + count - 1) // count + 1, device=device)
    return torch.minimum(bounds[:-1] // count + steps, (bounds[1:] - 1) // count)


def _slope_at_bound(bound: float | Tensor) -> float:
    """It differs between versions of PyTorch."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), requires_grad=True, device="cpu")
        return float(torch.autograd.grad(x.clamp(min=bound), x)[0])


CLAMP_PASSES_AT_NUMBER = _slope_at_bound(0) == 1
CLAMP_PASSES_AT_TENSOR = _slope_at_bound(torch.zeros((), device="cpu")) == 1


def _clip(x: Tensor, low: Any, high: Any, passes_at_bounds: bool) -> Any:
    """The engine's Clip lets the gradient pass at its bounds, unless they are those of ReLU6.

    The exporter may write Max and Min, which halve it there.
    """
    is_relu6 = low == 0 and high == 6
    if not x.is_floating_point():
        return NotImplemented
    if passes_at_bounds and is_relu6:
        return x.clamp(min=low).clamp(max=high)
    bounds = [bound if bound is None else torch.scalar_tensor(bound, dtype=x.dtype) for bound in (low, high)]
    if passes_at_bounds or is_relu6:
        return node("Clip", x, *bounds)
    is_inside = x < high if low is None else x > low if high is None else (x > low) & (x < high)
    return straight_through(node("Clip", x, *bounds), torch.where(is_inside, x, 0))


@lowers(aten.hardtanh.default)
def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1) -> Any:
    return _clip(x, min_val, max_val, False)


lowers(aten.relu6.default)(lambda x: hardtanh(x, 0, 6))


@lowers(aten.clamp.default, aten.clamp_min.default)
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Any:
    return _clip(x, min, max, CLAMP_PASSES_AT_NUMBER)


@lowers(aten.clamp.Tensor, aten.clamp_min.Tensor)
def clamp_between(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Any:
    if not CLAMP_PASSES_AT_TENSOR:
        return NotImplemented
    x = x if min is None else torch.where(x < min, min, x)
    return x if max is None else torch.where(x > max, max, x)


lowers(aten.clamp_max.default)(lambda x, max: clamp(x, None, max))
lowers(aten.clamp_max.Tensor)(lambda x, max: clamp_between(x, None, max))


# Norms, whose gradient at zero is zero


def _power(x: Tensor, exponent: float) -> Tensor:
    is_zero = x == 0
    return torch.where(is_zero, 0, torch.where(is_zero, 1, x) ** exponent)


def _axes(x: Tensor, dim: Axes) -> list[int]:
    return list(dim or range(x.ndim))


@lowers(aten.linalg_vector_norm.default)
def vector_norm(x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if dim is None and x.ndim > 0:  # The exporter would drop `keepdim`.
        return torch.linalg.vector_norm(x, ord, _axes(x, dim), keepdim, dtype=dtype)
    if ord <= 0 or ord in (1, 2, math.inf):
        return NotImplemented
    return _power(_power(x.to(dtype or x.dtype).abs(), ord).sum(dim, keepdim), 1 / ord)


@lowers(aten.var_mean.correction)
def var_mean(x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False) -> Any:
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (x - x.mean(axes, True)).square().sum(axes, keepdim) / count, x.mean(axes, keepdim)


@lowers(aten.std_mean.correction)
def std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = var_mean(*args, **kwargs)
    return _power(variance, 0.5), mean


lowers(aten.var.correction)(lambda *args, **kwargs: var_mean(*args, **kwargs)[0])
lowers(aten.std.correction)(lambda *args, **kwargs: std_mean(*args, **kwargs)[0])


@lowers(aten.cdist.default)
def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """Like PyTorch, it takes a matmul for more than 25 rows, which is less exact but far smaller."""
    is_large = any(statically_known_true(x.shape[-2] > 25) for x in (a, b))
    if p != 2 or compute_mode == 2 or not (is_large or compute_mode == 1):
        return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)
    squares = a.square().sum(-1, True) + b.square().sum(-1).unsqueeze(-2) - 2 * a @ b.mT
    return _power(squares.relu(), 0.5)


# Losses


def _reduced(losses: Tensor, reduction: int, weight: Tensor | None = None) -> Tensor:
    losses = losses if weight is None else losses * weight
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(p: Tensor, target: Tensor, weight: Any = None, reduction: int = MEAN) -> Tensor:
    """PyTorch bounds the logarithms in the value, and the divisor in the gradient."""
    fixed = stop_gradient(p)
    yes, no = fixed.log().clamp(min=-100), log1p(-fixed).clamp(min=-100)
    losses = (target - 1) * no - target * yes
    slopes = stop_gradient((p - target) / (fixed * (1 - fixed)).clamp(min=1e-12))
    return _reduced(straight_through(losses, losses + slopes * p), reduction, weight)


@lowers(aten.binary_cross_entropy_with_logits.default)
def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = MEAN
) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    return _reduced((target - 1) * log_sigmoid(-x) - positive * log_sigmoid(x), reduction, weight)


def _exporter_can_reduce(scores: Tensor, reduction: int) -> bool:
    """It takes unreduced losses for one, and fails on rows that the data selects, as in `scores[mask]`."""
    return reduction != NONE and not free_unbacked_symbols(scores)


@lowers(aten.cross_entropy_loss.default)
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Any:
    """The exporter drops smoothing, and takes probabilities for classes."""
    is_plain = label_smoothing == 0 and not target.is_floating_point() and logits.ndim > 1
    if is_plain and _exporter_can_reduce(logits, reduction):
        return NotImplemented
    scores = logits.log_softmax(min(1, logits.ndim - 1))
    return _likelihood_loss(scores, target, weight, reduction, ignore_index, label_smoothing)


@lowers(aten.nll_loss.default)
def nll_loss(
    scores: Tensor, target: Tensor, weight: Any = None, reduction: int = MEAN, ignore_index: int = -100
) -> Any:
    if _exporter_can_reduce(scores, reduction):
        return NotImplemented
    return _likelihood_loss(scores, target, weight, reduction, ignore_index, 0)


def _likelihood_loss(
    scores: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int, label_smoothing: float
) -> Tensor:
    axis = min(1, scores.ndim - 1)
    if weight is not None:
        scores = scores * weight.view(-1, *[1] * (scores.ndim - 2))
    if target.is_floating_point():
        smoothed = target * (1 - label_smoothing) + label_smoothing / scores.shape[axis]
        return _reduced(-(scores * smoothed).sum(axis), reduction)
    counts = target != ignore_index
    classes = torch.where(counts, target, 0).long()
    losses = -scores.gather(axis, classes.unsqueeze(axis)).squeeze(axis)
    if label_smoothing != 0:
        losses = (1 - label_smoothing) * losses - label_smoothing * scores.mean(axis)
    losses = torch.where(counts, losses, 0)
    if reduction != MEAN:
        return _reduced(losses, reduction)
    return losses.sum() / (counts.to(losses.dtype) if weight is None else weight[classes] * counts).sum()


# Layers


@lowers(aten.conv3d.default)
def conv3d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *settings: Any) -> Any:
    """In place of a missing bias, the exporter writes one of the wrong shape."""
    if bias is not None:
        return NotImplemented
    return aten.conv3d.default(x, weight, weight.new_zeros(weight.shape[0]), *settings)


def _batch_norm(x: Tensor, tensors: Sequence[Any], momentum: float, eps: float) -> tuple[Tensor, ...]:
    """The exporter writes it in inference mode. `tensors` are ONNX's inputs after the first."""
    channels = [x.shape[1]]
    inputs = [
        x.new_full(channels, default) if tensor is None else tensor
        for tensor, default in zip(tensors, (1, 0, 0, 1), strict=True)
    ]
    # Under ONNX's own domain, some exporters would switch it to inference mode.
    result = node("actorflow::BatchNormalization", x, *inputs, epsilon=eps, momentum=1.0 - momentum)
    return result, x.new_zeros(channels), x.new_zeros(channels)  # The last two serve only PyTorch's backward.


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm(x: Tensor, *arguments: Any) -> Any:
    """The running statistics stay as they are here, since the engine moves them itself."""
    *tensors, training, momentum, eps = arguments
    if not training:
        return NotImplemented
    return *_batch_norm(x, tensors, momentum, eps), tensors[2].clone(), tensors[3].clone()


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    x: Tensor, scale: Any, shift: Any, _: bool, *settings: float
) -> tuple[Tensor, ...]:
    return _batch_norm(x, (scale, shift, None, None), *settings)


@lowers(aten.scaled_dot_product_attention.default)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The exporter takes only four axes, switches dropout off, and leaves a row with no keys as NaN."""
    if enable_gqa:
        key, value = (
            x.unsqueeze(-3).expand(*x.shape[:-2], query.shape[-3] // x.shape[-3], -1, -1).flatten(-4, -3)
            for x in (key, value)
        )
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.transpose(-1, -2)
    mask = attn_mask
    if is_causal:
        mask = query.new_full(scores.shape[-2:], -math.inf).triu(1)
    if mask is not None:
        scores = scores + (
            mask if mask.is_floating_point() else torch.where(mask, 0.0, -math.inf).to(scores.dtype)
        )
    weights = scores.softmax(-1)
    if attn_mask is not None:
        weights = torch.where(weights.isnan(), 0, weights)
    return (torch.native_dropout(weights, dropout_p, True)[0] if dropout_p else weights) @ value


def _average_pool(pool: Lowering, rank: int, x: Tensor, kernel: Sequence[int], *settings: Any) -> Any:
    """The exporter drops `divisor_override`."""
    if len(settings) < 5 or settings[4] is None:
        return NotImplemented
    stride, padding, ceil_mode, _, divisor = settings
    kernel, stride, padding = (
        [*sizes] * (rank // len(sizes)) for sizes in (kernel, stride or kernel, padding)
    )
    # Zeros complete the windows that `ceil_mode` adds, so that all have one size.
    pads: list[int] = []
    for size, window, step, pad in zip(x.shape[-rank:], kernel, stride, padding, strict=True):
        last = (size + 2 * pad - window + (step - 1) * ceil_mode) // step * step
        last = torch.sym_min(last, (size + pad - 1) // step * step)
        pads = [pad, last + window - size - pad, *pads]
    return pool(functional.pad(x, pads), kernel, stride) * (math.prod(kernel) / divisor)


lowers(aten.avg_pool2d.default)(functools.partial(_average_pool, functional.avg_pool2d, 2))
lowers(aten.avg_pool3d.default)(functools.partial(_average_pool, functional.avg_pool3d, 3))


@lowers(aten.split.Tensor)
def split(x: Tensor, size: Any, dim: int = 0) -> Any:
    """Where the size is open, as in `cat([a, b]).chunk(2)`, the exporter makes a sequence."""
    if isinstance(size, int):
        return NotImplemented
    count = int((x.shape[dim] + size - 1) // size)
    return [aten.slice(x, dim, part * size, (part + 1) * size) for part in range(count)]


# Writes


@lowers(aten.copy.default)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """The exporter forgets to broadcast."""
    return source.to(x.dtype).expand(x.shape).clone()


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Any:
    """The exporter takes the last element for the mean."""
    if reduce != "mean":
        return NotImplemented
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, index, torch.ones_like(source))
    sums = (x if include_self else torch.where(counts == 0, x, 0)).scatter_add(dim, index, source)
    return sums / counts.clamp(min=1)
