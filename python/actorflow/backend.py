"""The standard `onnx.backend` interface."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .engine import Engine
from .errors import Error, Unsupported
from .model import Model
from .records import Array


@functools.cache
def _shared_engine() -> Engine:
    return Engine()


os.register_at_fork(after_in_child=_shared_engine.cache_clear)


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._names = [info.name for info in model.inputs]
        self._outputs = [info.name for info in model.outputs]
        self._tuple = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Array, ...]:
        """Takes a mapping, a list in the model's order, or one array. Outputs are found by place or name."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._names):
                raise Error(f"the model takes {len(self._names)} inputs, not {len(arrays)}")
            inputs = dict(zip(self._names, arrays, strict=True))
        result = self.model.run(inputs, **options)
        return self._tuple(*(result[name] for name in self._outputs))


class Backend(base.Backend):
    """Keywords are the options of `Engine.load`, and `engine`, without which all models share one."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except Unsupported:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        if not cls.supports_device(device):
            raise Unsupported(f"the device {device} is not supported")
        engine = options.pop("engine", None) or _shared_engine()
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes its own settings on.
            options.pop(tolerance, None)
        return Prepared(engine.load(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Array, ...]:
        """Runs one node, at `opset_version` or else the newest. The outputs' types are inferred."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        graph = onnx.helper.make_graph([node], node.op_type, declared, outputs)
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device, **options).run(
            arrays
        )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
