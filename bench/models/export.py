"""Turns a PyTorch network into a checked ONNX file with example inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from . import Model

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Network:
    module: torch.nn.Module  # Takes the inputs by position.
    outputs: list[str]
    example: Tensors
    # Other values at other sizes, with no symbolic size of 0 or 1: tracing would fix it as a constant.
    traced: Tensors
    symbolic_axes: dict[str, dict[int, str]]


Exporter = Callable[[Network, Path], None]


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], Network]
    export: Exporter


def dynamo(network: Network, path: Path) -> None:
    arguments = tuple(network.traced.values())
    shapes = tuple(network.symbolic_axes.get(name) for name in network.traced)
    torch.onnx.export(
        Variadic(network.module).eval(),
        arguments,
        path,
        input_names=list(network.traced),
        output_names=network.outputs,
        dynamic_shapes={"inputs": shapes},
        external_data=False,
        verbose=False,
    )


def torchscript(network: Network, path: Path) -> None:
    torch.onnx.export(
        network.module,
        tuple(network.traced.values()),
        path,
        input_names=list(network.traced),
        output_names=network.outputs,
        dynamic_axes=network.symbolic_axes,
        opset_version=17,
        dynamo=False,
    )


class Variadic(torch.nn.Module):  # type: ignore[misc]
    """Gives every network one signature, which `dynamic_shapes` has to mirror."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.model = module

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.model(*inputs)


def make(recipe: Recipe, model: Model) -> None:
    torch.manual_seed(0)
    network = recipe.build()
    network.module.eval()
    model.save_inputs({name: tensor.contiguous().numpy() for name, tensor in network.example.items()})
    with torch.no_grad():
        recipe.export(network, model.path)
        check(network, model)


def check(network: Network, model: Model) -> None:
    """Refuses a file that differs from PyTorch, or whose output is too dull to prove anything."""
    session = onnxruntime.InferenceSession(model.path, providers=["CPUExecutionProvider"])
    samples = []
    for inputs in (network.example, network.traced):
        outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        if not all(np.isfinite(output).all() for output in outputs):
            raise RuntimeError(f"{model.folder.name}: an output is not finite")
        expected = network.module(*inputs.values())
        expected = expected[0] if isinstance(expected, tuple) else expected
        if (error := distance(torch.from_numpy(outputs[0]), expected)) > 1e-4:
            raise RuntimeError(f"{model.folder.name}: the export differs from PyTorch by {error:.1e}")
        samples.append(expected.flatten(end_dim=-2)[-1])
    if distance(*samples) < 1e-2:
        raise RuntimeError(f"{model.folder.name}: the output does not move with the input")


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())
