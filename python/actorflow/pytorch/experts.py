"""Hugging Face's mixtures of experts, in a form that can be exported and in which only the chosen compute.

Their own forms loop in Python over the experts that were hit, or have a backward pass of their own.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .lowering import aten

# What `transformers.integrations.moe.use_experts_implementation` gives a module of experts.
MARKS = ("has_gate", "has_bias", "is_transposed", "down_proj")


def route_to_chosen_experts(module: torch.nn.Module) -> None:
    """Sets an attribute on each module of experts, which the caller is to undo."""
    for part in module.modules():
        if all(hasattr(part, name) for name in MARKS):
            part.forward = functools.partial(_mixture, part)


def _mixture(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """Each token becomes one row for each of its choices."""
    count, width = top_k_index.shape[-1], hidden_states.shape[-1]
    rows = hidden_states.unsqueeze(1).expand(-1, count, -1).reshape(-1, width)
    linear = functools.partial(_linear, experts, top_k_index.reshape(-1))
    if experts.has_gate:
        wide = experts._apply_gate(linear("gate_up_proj", rows))
    else:
        wide = experts.act_fn(linear("up_proj", rows))
    results = linear("down_proj", wide).view(-1, count, width)
    return (results * top_k_weights.unsqueeze(-1)).sum(1).to(hidden_states.dtype)


def _linear(experts: Any, choices: Tensor, name: str, rows: Tensor) -> Tensor:
    weights = getattr(experts, name)
    # Unlike the method, ATen's own `detach` leaves no StopGradient in the graph.
    inputs = [aten.detach.default(rows), aten.detach.default(weights), choices]
    result = torch.onnx.ops.symbolic(
        "actorflow::ExpertLinear",
        inputs,
        {"transposed": int(experts.is_transposed)},
        dtype=rows.dtype,
        shape=(rows.shape[0], weights.shape[2 if experts.is_transposed else 1]),
        version=1,
    ).clone()
    return result + getattr(experts, f"{name}_bias")[choices] if experts.has_bias else result
