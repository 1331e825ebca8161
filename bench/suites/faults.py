"""How often `diff` puts first the node that a fault damaged, in float, float16 and quantised models."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import numpy_helper

from .. import models
from ..report import Table
from . import Options

if TYPE_CHECKING:
    import actorflow

HALF = "-float16"
# Each damaged model, and the healthy float model that it is compared with.
REFERENCES = {
    "minilm-hub": "minilm-hub",
    "resnet18": "resnet18",
    "minilm-hub" + HALF: "minilm-hub",
    "resnet18" + HALF: "resnet18",
    "minilm-dynamic": "minilm-hub",
    "minilm-fused-dynamic": "minilm-hub",
    "resnet18-qdq": "resnet18",
    "mobilenet_v2-qdq": "mobilenet_v2-pretrained",
    "mobilenet_v2-qoperator": "mobilenet_v2-pretrained",
    "minilm": "minilm",
}
FAULTS_EACH = 5
MATMULS = {"MatMul", "Gemm", "Conv", "MatMulInteger", "QAttention", "QLinearConv", "QGemm"}
SWAPS = {"Add": "Sub", "Relu": "Abs", "Softmax": "Sigmoid", "Erf": "Cos", "QLinearAdd": "QLinearMul"}

Fault = Callable[[onnx.GraphProto, np.random.Generator], str | None]
"""Damages a graph and returns the name of the damaged node, or None if the graph has no place for it."""


def operands(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, onnx.TensorProto, onnx.TensorProto]]:
    """Each matmul or convolution with its weights, and with their scale if they are quantised."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    dequantized = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        for name in (dequantized.get(name, name) for name in node.input if node.op_type in MATMULS):
            if name in constants and len(constants[name].dims) >= 2:
                scale = name.removesuffix("_quantized") + "_scale"
                yield node, constants[name], constants.get(scale, constants[name])


def change(tensor: onnx.TensorProto, array: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def shuffle_weights(graph: onnx.GraphProto, random: np.random.Generator) -> str:
    """A quarter of one matrix's numbers change places."""
    choices = list(operands(graph))
    node, tensor, _ = choices[random.integers(len(choices))]
    array = numpy_helper.to_array(tensor).copy()
    places = random.choice(array.size, array.size // 4, replace=False)
    array.flat[places] = array.flat[random.permutation(places)]
    change(tensor, array)
    return str(node.name)


def triple_scale(graph: onnx.GraphProto, random: np.random.Generator) -> str:
    choices = list(operands(graph))
    node, _, tensor = choices[random.integers(len(choices))]
    array = numpy_helper.to_array(tensor)
    change(tensor, np.asarray(array * 3, array.dtype))
    return str(node.name)


def swap_operator(graph: onnx.GraphProto, random: np.random.Generator) -> str | None:
    # Adding a bias or a constant to a tensor may change it less than rounding does.
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    choices = [
        node
        for node in graph.node
        if node.op_type in SWAPS
        and (node.op_type != "Add" or (constants.isdisjoint(node.input) and "self" not in node.name))
    ]
    if not choices:
        return None
    node = choices[random.integers(len(choices))]
    node.op_type = SWAPS[node.op_type]
    del node.attribute[:]
    return str(node.name)


FAULTS: list[Fault] = [shuffle_weights, triple_scale, swap_operator]


def load(name: str) -> onnx.ModelProto:
    model = onnx.load(models.get(name.removesuffix(HALF)).path)
    if not name.endswith(HALF):
        return model
    from onnxruntime.transformers.float16 import convert_float_to_float16

    converted: onnx.ModelProto = convert_float_to_float16(model, keep_io_types=True)
    return converted


def dump(model: onnx.ModelProto, reference: str, folder: Path) -> Path:
    import actorflow

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    options = actorflow.DumpOptions(folder / "dump", constants=False, synchronous=True)
    actorflow.Engine().load(folder / "model.onnx", dump=options).run(models.get(reference).inputs())
    return folder / "dump"


def blames(report: "actorflow.DiffReport", node: str) -> bool:
    return bool(report.worst) and node in (report.worst[0]["node"], *report.worst[0]["members"])


def run(options: Options) -> Iterator[Table]:
    import actorflow

    table = Table("Seeded faults whose node `diff` puts first")
    totals: dict[str, int] = defaultdict(int)
    with tempfile.TemporaryDirectory() as scratch:
        for seed, (name, reference) in enumerate(REFERENCES.items()):
            if options.models and name not in options.models:
                continue
            random, healthy = np.random.default_rng(seed), load(name)
            good = dump(load(reference), reference, Path(scratch, "good"))
            report = actorflow.diff(good, dump(healthy, reference, Path(scratch, "other")))
            if report.first:
                table.note(f"{name} is healthy, but differs at {report.first['tensor']}.", is_fault=True)
            counts = {"faults": FAULTS_EACH, "first": 0, "differ": 0}
            for trial in range(FAULTS_EACH):
                damaged = onnx.ModelProto()
                damaged.CopyFrom(healthy)
                fault = FAULTS[(seed + trial) % len(FAULTS)]
                node = fault(damaged.graph, random) or triple_scale(damaged.graph, random)
                found = actorflow.diff(good, dump(damaged, reference, Path(scratch, "other")))
                counts["first"] += blames(found, node)
                counts["differ"] += found.first is not None
                if not blames(found, node):
                    table.note(f"{name}: {fault.__name__} at {node} is not first.")
            table.rows[name] = {
                "healthy output error": max(report.outputs.values()),
                "most added": max((row["added_error"] for row in report.worst), default=0.0),
                **counts,
            }
            for key, count in counts.items():
                totals[key] += count
    table.rows["all"] = {**totals}
    yield table
