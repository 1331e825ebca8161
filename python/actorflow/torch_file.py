"""Joins the graphs of a module and its tensors into one ONNX model."""

import base64
import json
import pathlib
from collections.abc import Collection

import onnx
import torch
from onnxscript import ir

from .torch_graph import names_read
from .torch_state import Tensors

MAX_INLINE_BYTES = 1800 << 20


def with_tensors(
    graph: onnx.ModelProto, tensors: Tensors, trained: Collection[str] = (), others: Collection[str] = ()
) -> onnx.ModelProto:
    """A copy that stores the tensors which it reads, those that are `trained`, and the `others`."""
    model = onnx.ModelProto()
    model.CopyFrom(graph)
    stored = {*names_read(graph.graph), *trained, *others}
    for name, tensor in tensors.items():
        if name in stored:
            plain = tensor.detach().cpu()
            plain = torch.view_as_real(plain) if plain.is_complex() else plain
            ir.serde.serialize_tensor_into(model.graph.initializer.add(), ir.tensor(plain, name=name))
    onnx.helper.set_model_props(
        model, {"actorflow.parameters": json.dumps(list(trained)), "actorflow.mode": "training"}
    )
    return model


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


def save(model: onnx.ModelProto, path: pathlib.Path) -> None:
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_INLINE_BYTES
    beside = path.with_name(path.name + ".data")
    if is_large:
        beside.unlink(missing_ok=True)  # ONNX would append to it.
    onnx.save(model, path, format="protobuf", save_as_external_data=is_large, location=beside.name)
