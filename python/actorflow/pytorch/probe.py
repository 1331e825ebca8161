"""What the engine computes from an exported graph, in the terms of PyTorch's reference run."""

import pathlib
import tempfile
from typing import Any

import numpy as np
import onnx
import torch

from .. import _native
from ..engine import Engine
from ..model_file import save_model
from ..records import Array
from ..train_options import native_train_options
from .file import with_tensors
from .reference import HUGE, NORMAL, UNIFORM, Quantity, Reference, Results
from .state import Tensors

FLOAT = onnx.TensorProto.FLOAT


class Probe:
    """A copy of a graph that draws from the reference's tables. The engine takes nodes in any order."""

    def __init__(self, graph: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(graph)
        self.graph, self.added = self.model.graph, 0
        self.uniform, self.normal = self.constant(UNIFORM), self.constant(NORMAL)
        for node in list(self.graph.node):
            if drawn := self._draw(node):
                node.CopyFrom(onnx.helper.make_node("Identity", [drawn], node.output[:1], node.name))

    def new_name(self) -> str:
        self.added += 1
        return f"probe~{self.added}"

    def constant(self, value: object) -> str:
        self.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(value), name := self.new_name())
        )
        return name

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.graph.node.append(onnx.helper.make_node(op, inputs, [name := self.new_name()], **attributes))
        return name

    def noise_like(self, x: str, table: str) -> str:
        count = self.op("Range", self.constant(0), self.op("Size", x), self.constant(1))
        numbers = self.op("Gather", table, self.op("Mod", count, self.constant(len(UNIFORM))))
        return self.op("Reshape", numbers, self.op("Shape", x), allowzero=1)

    def _draw(self, node: onnx.NodeProto) -> str | None:
        if node.op_type == "Dropout":
            x, ratio = node.input[:2]
            share = self.op("Sub", self.constant(np.float32(1)), self.op("Cast", ratio, to=FLOAT))
            kept = self.op("Cast", self.op("Less", self.noise_like(x, self.uniform), share), to=FLOAT)
            return self.op("Mul", x, self.op("CastLike", self.op("Div", kept, share), x))
        if node.op_type not in ("RandomUniformLike", "RandomNormalLike"):
            return None
        x = node.input[0]
        numbers = self.noise_like(x, self.uniform if node.op_type == "RandomUniformLike" else self.normal)
        dtypes = [attribute.i for attribute in node.attribute if attribute.name == "dtype"]
        return self.op("Cast", numbers, to=dtypes[0]) if dtypes else self.op("CastLike", numbers, x)

    def drop_assignments(self) -> None:
        for index in reversed(range(len(self.graph.node))):
            if self.graph.node[index].op_type == "Assign":
                del self.graph.node[index]

    def add_to(self, tap: str) -> str:
        """Names a tensor that is added to a tap, and so gets its gradient."""
        (producer,) = (node for node in self.graph.node if tap in node.output)
        producer.output[list(producer.output).index(tap)] = plain = self.new_name()
        self.graph.node.append(onnx.helper.make_node("Add", [plain, shift := self.new_name()], [tap]))
        return shift

    def set_loss(self, terms: list[str]) -> None:
        sums = []
        for name in terms:
            term = self.op("Cast", name, to=FLOAT)
            counts = self.op("Less", self.op("Abs", term), self.constant(np.float32(HUGE)))
            term = self.op("Where", counts, term, self.constant(np.float32(0)))
            sums.append(
                self.op("ReduceSum", self.op("Mul", term, self.noise_like(name, self.normal)), keepdims=0)
            )
        del self.graph.output[:]
        self.graph.output.append(onnx.helper.make_tensor_value_info(self.op("Sum", *sums), FLOAT, []))


def run_export(graph: onnx.ModelProto, tensors: Tensors, batch: Tensors, reference: Reference) -> Results:
    """The results that the reference has, as far as the engine gives them."""
    engine, inputs = Engine(), {name: tensor.cpu() for name, tensor in batch.items()}
    # After one step, SGD's momentum is the gradient itself.
    options = native_train_options(
        {"loss": "model", "optimizer": "sgd", "lr": 0, "momentum": 0.5, "verbose": False}
    )
    # What the environment asks for is meant for the user's own job.
    options.joins_mpi = False
    _native.DumpConfig.disabled().apply_to(options.model)
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "probe.onnx")
        probe = Probe(graph)
        probe.drop_assignments()
        save_model(with_tensors(probe.model, tensors), path)
        outputs = _native.Model(engine, path, options.model, _native.Overrides({}, [])).run(inputs)
        results = {Quantity("output", name): _tensor(array) for name, array in outputs.items()}
        if not reference.loss_terms:
            return results

        probe = Probe(graph)
        probe.set_loss(reference.loss_terms)
        gradients = {name: one for (kind, name), one in reference.results.items() if kind == "gradient"}
        stored = {name: name if name in tensors else probe.add_to(name) for name in gradients}
        shifts = {
            stored[name]: torch.zeros_like(one) for name, one in gradients.items() if name not in tensors
        }
        path.unlink()
        save_model(with_tensors(probe.model, tensors | shifts, stored.values()), path)
        trainer = _native.Trainer(engine, path, options)
        trainer._step([inputs])
        moments, weights = trainer.optimizer_state(), trainer.weights()
        del trainer
    for name, stored_name in stored.items():
        moment = moments.get(f"{stored_name}::momentum_buffer")
        results[Quantity("gradient", name)] = (
            torch.zeros_like(gradients[name]) if moment is None else _tensor(moment)
        )
    for kind, name in reference.results:
        if kind == "change" and name in weights:
            results[Quantity(kind, name)] = _tensor(weights[name]) - tensors[name].detach().cpu().double()
    return results


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float64 if array.dtype != np.float32 else np.float32))
