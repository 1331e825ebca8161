"""A dump of the same model from ONNX Runtime, to compare with. It needs `onnx` and `onnxruntime`."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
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
    folder = Path(path, "rank_0", net_name, "0", str(iteration))
    if folder.exists():
        raise Error(f"'{path}' already holds iteration {iteration}")
    ports = _ports(proto.graph, inputs)
    computed = [port["tensor"] for port in ports if port["source"] == "computed"]
    declared = {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed if name not in declared)
    values = {**inputs, **_run(proto, inputs, None if isinstance(model, bytes) else Path(model).parent)}

    folder.mkdir(parents=True)
    arrays = [(port, values[port["tensor"]]) for port in ports]
    records = [
        _save(folder, port, np.asarray(array), place)
        for place, (port, array) in enumerate(arrays)
        if not isinstance(array, list | dict) and np.asarray(array).dtype.kind in "biuf"
    ]
    head = {"version": 1, "net_name": net_name, "target": "onnxruntime", "rank": 0, "graph": 0}
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix=".partial-", delete=False) as file:
        json.dump(head | {"iteration": iteration, "tensors": records}, file)
    Path(file.name).rename(folder / "manifest.json").chmod(0o444)
    return Path(path)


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
