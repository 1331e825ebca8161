"""Calls a module as an example does, with tensors by name going in and coming out."""

import contextlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

from ..errors import Error
from .state import Tensors, named_tensors


def tensors_in(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def describe_part(module: torch.nn.Module, path: str) -> str:
    kind = type(module.get_submodule(path)).__name__
    return f"the module '{path}' ({kind})" if path else f"the module {kind}"


class Tap(NamedTuple):
    """The paths of the module whose code gave a tensor, and of the one whose code takes it."""

    giver: str
    taker: str


class Call:
    def __init__(self, module: torch.nn.Module, example: object) -> None:
        self.module = module
        self.taps: dict[str, Tap] = {}
        parameters = inspect.signature(module.forward).parameters
        keywords = dict(example) if isinstance(example, Mapping) else {}
        given = [] if keywords else list(example) if isinstance(example, tuple | list) else [example]
        names = [name for name, one in parameters.items() if one.kind <= one.POSITIONAL_OR_KEYWORD]
        self.positions = [names[i] if i < len(names) else f"input_{i}" for i in range(len(given))]
        self.arguments = dict(zip(self.positions, given, strict=True)) | keywords
        if "use_cache" in parameters or hasattr(getattr(module, "config", None), "use_cache"):
            self.arguments.setdefault("use_cache", False)
        self.inputs: Tensors = {
            name: _traceable(name, value)
            for name, value in self.arguments.items()
            if isinstance(value, torch.Tensor)
        }
        if not self.inputs or len(tensors_in(self.arguments)) != len(self.inputs):
            raise Error(
                "the example must be a tensor, or a tuple or a mapping with tensors that are not nested"
            )
        if shared := self.inputs.keys() & named_tensors(module).keys():
            raise Error(f"'{min(shared)}' names both an input and a tensor of the module; rename one of them")

    def __call__(self, inputs: Tensors) -> Tensors:
        keywords = self.arguments | inputs
        positional = [keywords.pop(name) for name in self.positions]
        outputs = _by_name(self.module(*positional, **keywords))
        taken = inputs.keys() | named_tensors(self.module).keys()  # In ONNX these share one namespace.
        return {f"{name}_output" if name in taken else name: one for name, one in outputs.items()}


class TappedCall(Call):
    """Also gives each float tensor that enters or leaves a part of the module, in the order of their use."""

    def __init__(self, call: Call) -> None:
        vars(self).update(vars(call), taps={})

    def __call__(self, inputs: Tensors) -> Tensors:
        tapped: Tensors = {}
        stack = [""]

        def tap(giver: str, tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point():
                return tensor
            name = f"tap~{len(tapped)}"
            self.taps[name], tapped[name] = Tap(giver, stack[-1]), tensor.clone()
            return tapped[name].clone()  # The module may change it in place.

        def enter(path: str, _: object, *arguments: object) -> object:
            stack.append(path)
            return pytree.tree_map_only(torch.Tensor, partial(tap, stack[-2]), arguments)

        def leave(_: object, __: object, result: object) -> object:
            return pytree.tree_map_only(torch.Tensor, partial(tap, stack.pop()), result)

        with contextlib.ExitStack() as hooks:
            for path, part in list(self.module.named_modules())[1:]:
                hooks.enter_context(part.register_forward_pre_hook(partial(enter, path), with_kwargs=True))
                hooks.enter_context(part.register_forward_hook(leave))
            return super().__call__(inputs) | tapped


def _traceable(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Tracing takes a size of 1 for a constant, and one tensor that is given twice for one input."""
    if tensor.ndim == 0 or len(tensor) == 0:
        raise Error(f"the example's '{name}' needs one or more samples on axis 0")
    return torch.cat([tensor.detach()] * (2 if len(tensor) == 1 else 1))


def _by_name(result: object) -> Tensors:
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", (f"output_{index}" for index in range(len(result))))
        result = dict(zip(names, result, strict=True))
    entries = result.items() if isinstance(result, Mapping) else [("output", result)]
    if not (outputs := {name: value for name, value in entries if isinstance(value, torch.Tensor)}):
        raise Error("the module returns no tensor")
    return outputs
