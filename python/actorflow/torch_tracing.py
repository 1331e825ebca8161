"""Traces a PyTorch module so that the graph has its gradient, and not only its outputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from .errors import Error, Unsupported

Tensors = dict[str, torch.Tensor]


def stop_gradient(x: torch.Tensor) -> torch.Tensor:
    x = x.detach()
    if not x.is_floating_point():
        return x
    return torch.onnx.ops.symbolic("actorflow::StopGradient", [x], dtype=x.dtype, shape=x.shape, version=1)


def embedding(ids: torch.Tensor, weight: torch.Tensor, **settings: Any) -> torch.Tensor:
    """The exporter forgets that the padding row does not learn."""
    if settings["max_norm"] is not None or settings["scale_grad_by_freq"]:
        raise Unsupported("an embedding with max_norm or scale_grad_by_freq is not supported")
    rows = functional.embedding(ids, weight)
    if settings["padding_idx"] is None or not weight.requires_grad:
        return rows
    return torch.where(
        (ids == settings["padding_idx"] % len(weight)).unsqueeze(-1), stop_gradient(rows), rows
    )


def cross_entropy(logits: torch.Tensor, target: torch.Tensor, **settings: Any) -> torch.Tensor:
    """The exporter drops label smoothing, and takes probabilities for classes."""
    smoothing = settings["label_smoothing"]
    if smoothing == 0 and not target.is_floating_point():
        return functional.cross_entropy(logits, target, **settings)
    if settings["weight"] is not None:
        raise Unsupported("class weights with label smoothing or soft labels are not supported")
    scores = logits.log_softmax(1)
    if target.is_floating_point():
        losses = -(1 - smoothing) * (scores * target).sum(1) - smoothing * scores.mean(1)
        counts = torch.ones_like(losses)
    else:
        counts = (target != settings["ignore_index"]).to(scores.dtype)
        losses = functional.nll_loss(scores, target, ignore_index=settings["ignore_index"], reduction="none")
        losses = (1 - smoothing) * losses - smoothing * scores.mean(1) * counts
    if settings["reduction"] == "none":
        return losses
    return losses.sum() / counts.sum() if settings["reduction"] == "mean" else losses.sum()


REPLACEMENTS: dict[object, Callable[..., Any]] = {
    functional.embedding: embedding,
    functional.cross_entropy: cross_entropy,
}
DETACHERS = (torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__)


def tensors_in(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in torch.utils._pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def refuse_own_backward(tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        if isinstance(tensor.grad_fn, torch.autograd.function.BackwardCFunction):
            name = type(tensor.grad_fn).__name__.removesuffix("Backward")
            raise Unsupported(
                f"the autograd function {name} has a backward of its own, which no export keeps"
            )


class KeepGradients(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Marks where `detach` or `no_grad` cuts the gradient, and spells out what the exporter would lose."""

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> object:
        kwargs = kwargs or {}
        inputs = tensors_in((args, kwargs))
        refuse_own_backward(inputs)
        if function in DETACHERS:
            return stop_gradient(args[0])
        if function in REPLACEMENTS:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            first, second, *settings = bound.arguments.items()
            result = REPLACEMENTS[function](first[1], second[1], **dict(settings))
        else:
            result = function(*args, **kwargs)
        if function is functional.scaled_dot_product_attention:
            # Its strides change when it is decomposed with a mask that learns, which breaks later views.
            result = result.clone(memory_format=torch.contiguous_format)
        if (
            not torch.is_grad_enabled()
            and any(tensor.requires_grad for tensor in inputs)
            and tensors_in(result)
        ):
            return torch.utils._pytree.tree_map_only(torch.Tensor, stop_gradient, result)
        return result


class Traced(torch.nn.Module):  # type: ignore[misc]
    """Calls a module as the example does. It takes the example's tensors in a row, and gives only tensors."""

    def __init__(self, module: torch.nn.Module, example: object, output_names: list[str]) -> None:
        super().__init__()
        self.module = module
        self.note_outputs = output_names.extend  # Tracing undoes what a module does to its own attributes.
        signature = inspect.signature(module.forward)
        given = (
            list(example)
            if isinstance(example, tuple | list)
            else []
            if isinstance(example, Mapping)
            else [example]
        )
        positions = [
            name for name, one in signature.parameters.items() if one.kind <= one.POSITIONAL_OR_KEYWORD
        ]
        self.positions = [positions[i] if i < len(positions) else f"input_{i}" for i in range(len(given))]
        self.arguments = dict(zip(self.positions, given, strict=True))
        if isinstance(example, Mapping):
            self.arguments |= example
        if "use_cache" in signature.parameters or hasattr(getattr(module, "config", None), "use_cache"):
            self.arguments.setdefault("use_cache", False)
        self.input_names = [name for name, value in self.arguments.items() if isinstance(value, torch.Tensor)]
        if not self.input_names or len(tensors_in(self.arguments)) != len(self.input_names):
            raise Error(
                "the example must be a tensor, or a tuple or a mapping with tensors that are not nested"
            )

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = self.arguments | dict(zip(self.input_names, tensors, strict=True))
        positional = [arguments.pop(name) for name in self.positions]
        with KeepGradients():
            outputs = _by_name(self.module(*positional, **arguments))
        refuse_own_backward(list(outputs.values()))
        self.note_outputs(list(outputs))
        return tuple(outputs.values())


def _by_name(result: object) -> Tensors:
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", (f"output_{index}" for index in range(len(result))))
        result = dict(zip(names, result, strict=True))
    entries = result.items() if isinstance(result, Mapping) else [("output", result)]
    if not (outputs := {name: value for name, value in entries if isinstance(value, torch.Tensor)}):
        raise Error("the module returns no tensor")
    return outputs
