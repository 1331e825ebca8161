"""Joins the graphs of a module and its tensors into one ONNX model."""

import base64
import json
from collections.abc import Collection

import onnx
import torch
from onnxscript import ir

from .graph import names_read
from .state import Tensors


def with_tensors(
    graph: onnx.ModelProto, tensors: Tensors, trained: Collection[str] = (), others: Collection[str] = ()
) -> onnx.ModelProto:
    """A copy that stores the tensors which it reads, those that are `trained`, and the `others`."""
    model = onnx.ModelProto()
    model.CopyFrom(graph)
    stored = {*names_read(graph.graph), *trained, *others}
    for name, tensor in tensors.items():
        if name in stored and tensor.is_meta:
            model.graph.initializer.append(_without_values(name, tensor))
        elif name in stored:
            plain = tensor.detach().cpu()
            plain = torch.view_as_real(plain) if plain.is_complex() else plain
            ir.serde.serialize_tensor_into(model.graph.initializer.add(), ir.tensor(plain, name=name))
    onnx.helper.set_model_props(
        model, {"actorflow.parameters": json.dumps(list(trained)), "actorflow.mode": "training"}
    )
    return model


def _without_values(name: str, tensor: torch.Tensor) -> onnx.TensorProto:
    """Its data is in a file that does not exist, so whatever needs the values fails, and names that."""
    dtype = ir.tensor(torch.empty(0, dtype=tensor.dtype, device="cpu")).dtype
    proto = onnx.TensorProto(name=name, dims=tensor.shape, data_type=int(dtype))
    proto.data_location = onnx.TensorProto.EXTERNAL
    proto.external_data.add(key="location", value="weights-left-on-the-meta-device")
    return proto


def with_both_modes(
    training: onnx.ModelProto, evaluation: onnx.ModelProto, tensors: Tensors, trained: Collection[str]
) -> onnx.ModelProto:
    """The eval graph goes in the metadata. It takes the tensors as inputs, so each is stored once."""
    model = with_tensors(training, tensors, trained, names_read(evaluation.graph))
    evaluation.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
        if tensor.name in tensors
    )
    model.metadata_props.add(
        key="actorflow.eval_graph", value=base64.b64encode(evaluation.SerializeToString())
    )
    return model
