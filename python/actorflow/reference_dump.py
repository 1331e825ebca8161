"""A dump of the same model from ONNX Runtime, to compare with. It needs `onnx` and `onnxruntime`."""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .dump_reader import Record
from .errors import Error

if TYPE_CHECKING:
    import onnx


def write_reference_dump(
    model: str | os.PathLike[str] | bytes,
    inputs: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    iteration: int = 0,
) -> Path:
    """Runs the model unoptimised, and dumps its inputs and every node's outputs. Returns the path."""
    import onnx

    proto = (
        onnx.load_from_string(model)
        if isinstance(model, bytes)
        else onnx.load(model, load_external_data=False)
    )
    net_name = "Net" if isinstance(model, bytes) else Path(model).stem
    _folder(path, net_name, iteration)  # Refused before the work.
    ports = _ports(proto.graph, inputs)
    computed = [port["tensor"] for port in ports if port["source"] == "computed"]
    outputs = [output.name for output in proto.graph.output]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed if name not in outputs)
    file = None if isinstance(model, bytes) else Path(model).resolve()
    values = {**inputs, **_run(proto, inputs, None if isinstance(model, bytes) else Path(model).parent)}

    arrays = [
        (port, np.asarray(value))
        for port in _without_unrounded(ports, proto.graph)
        if not isinstance(value := values[port["tensor"]], list | dict)
        and np.asarray(value).dtype.kind in "biuf"
    ]
    head = {"net_name": net_name, "target": "onnxruntime", "iteration": iteration, "outputs": outputs}
    if any(array.dtype == np.float16 for _, array in arrays):
        head["precision"] = "float16"
    return write_dump(path, _with_real_values(arrays, proto.graph), head | {"model_file": str(file or "")})


def write_dump(
    path: str | os.PathLike[str], arrays: Iterable[tuple[Record, NDArray[Any]]], head: Record
) -> Path:
    """Writes one iteration of rank 0. `head` has the manifest's `net_name`, `iteration` and more."""
    folder = _folder(path, head["net_name"], head["iteration"])
    folder.mkdir(parents=True)
    records = [_save(folder, port, array, place) for place, (port, array) in enumerate(arrays)]
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix=".partial-", delete=False) as file:
        json.dump({"version": 1, "rank": 0, "graph": 0, **head, "tensors": records}, file)
    Path(file.name).rename(folder / "manifest.json").chmod(0o444)
    return Path(path)


def _folder(path: str | os.PathLike[str], net_name: str, iteration: int) -> Path:
    folder = Path(path, "rank_0", net_name, "0", str(iteration))
    if folder.exists():
        raise Error(f"'{path}' already holds iteration {iteration}")
    return folder


def _without_unrounded(ports: list[Record], graph: "onnx.GraphProto") -> list[Record]:
    """A quantiser drops the ReLU before a rounding that clips, so the float model's name is the rounded."""
    readers = Counter(name for node in graph.node for name in node.input)
    floats = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    computed = {port["tensor"] for port in ports if port["source"] == "computed"}
    sources = {
        node.output[0]: source
        for node in graph.node
        if node.op_type == "DequantizeLinear"
        and (source := floats.get(node.input[0])) in computed
        and readers[source] == 1
    }
    unrounded = set(sources.values())
    return [
        port | ({"aliases": [sources[port["tensor"]]]} if port["tensor"] in sources else {})
        for port in ports
        if port["tensor"] not in unrounded
    ]


def _with_real_values(
    arrays: list[tuple[Record, NDArray[Any]]], graph: "onnx.GraphProto"
) -> Iterator[tuple[Record, NDArray[Any]]]:
    """A QLinear file has only `x_quantized`, which with `x_scale` and `x_zero_point` is `x`."""
    from onnx.numpy_helper import to_array

    scalars = {one.name: one for one in graph.initializer if not one.dims}
    names = {port["tensor"] for port, _ in arrays}
    for port, array in arrays:
        yield port, array
        real = port["tensor"].removesuffix("_quantized")
        scale, zero_point = (scalars.get(f"{real}_{part}") for part in ("scale", "zero_point"))
        if real not in names and scale is not None and zero_point is not None:
            yield port | {"tensor": real}, (array.astype("f") - to_array(zero_point)) * to_array(scale)


def _ports(graph: "onnx.GraphProto", inputs: Mapping[str, Any]) -> list[Record]:
    def name_of(node: "onnx.NodeProto") -> str:
        return str(node.name or node.output[0])

    def port(tensor: str, node: str, op: str, slot: int, source: str) -> Record:
        return {"tensor": tensor, "node": node, "op": op, "io": "output", "slot": slot, "source": source}

    consumers = {name: name_of(node) for node in reversed(graph.node) for name in node.input}
    return [
        port(name, name, "Parameter", 0, "input") | {"consumer": consumers.get(name, "")} for name in inputs
    ] + [
        port(name, name_of(node), node.op_type, slot, "computed")
        for node in graph.node
        for slot, name in enumerate(node.output)
        if name and node.op_type != "Constant"
    ]


def _run(proto: "onnx.ModelProto", inputs: Mapping[str, Any], weights_folder: Path | None) -> dict[str, Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if weights_folder is not None:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(weights_folder.resolve())
        )
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def _save(folder: Path, port: Record, array: NDArray[Any], place: int) -> Record:
    # The place stands in for the timestamp, and keeps apart the names that are cut short.
    label = re.sub(r"[^\w-]", "_", port["node"], flags=re.ASCII)[-150:]
    op = re.sub(r"\W", "_", port["op"], flags=re.ASCII)[:40]
    file = f"{op}.{label}.0.0.{place}.output.{port['slot']}.DefaultFormat.{array.dtype.name}.npy"
    np.save(folder / file, array)
    return port | {"place": [place], "shape": array.shape, "dtype": array.dtype.name, "file": file}
