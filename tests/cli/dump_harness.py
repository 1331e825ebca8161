"""Small models, and reading what the command dumps of them."""

import csv
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

COMMAND = Path(__file__).parents[2] / "build" / "actorflow"


def call(*arguments, status=0, env=None, **options):
    process = subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=120,
        **options,
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


def node(op, inputs, output, name=None, **attributes):
    return helper.make_node(op, inputs, [output], name or output + "_node", **attributes)


def graph(nodes, inputs, outputs, weights=None):
    """`inputs` maps each name to a dtype and a shape."""
    return helper.make_graph(
        nodes,
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )


def save(path, *parts):
    onnx.save(helper.make_model(graph(*parts), opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def cnn(path, change=lambda weights: None, slope=0.1):
    """Three convolutions, each with an activation that fuses into it."""
    random = np.random.default_rng(0)
    nodes, weights, tip = [], {}, "x"
    for layer, channels in enumerate([3, 20, 20]):
        weights[f"w{layer}"] = random.normal(0, 0.1, (20, channels, 3, 3)).astype("f")
        nodes.append(node("Conv", [tip, f"w{layer}"], f"c{layer}", f"conv{layer}", pads=[1] * 4))
        tip = f"a{layer}"
        nodes.append(node("LeakyRelu", [f"c{layer}"], tip, f"act{layer}", alpha=slope if layer == 1 else 0.1))
    change(weights)
    return save(path, nodes, {"x": ("f", [1, 3, 8, 8])}, [tip], weights)


def deep(path, style="float", damage=None):
    """Six residual blocks, each of which magnifies the error that it is given."""
    random = np.random.default_rng(0)
    nodes, weights, tip = [], {}, "x"

    def rounded(name, scale):
        if style != "qdq":
            return name
        weights[f"{name}_scale"], weights[f"{name}_zero"] = np.float32(scale), np.int8(0)
        settings = [f"{name}_scale", f"{name}_zero"]
        nodes.append(node("QuantizeLinear", [name, *settings], f"{name}_q"))
        nodes.append(node("DequantizeLinear", [f"{name}_q", *settings], f"{name}_dq"))
        return f"{name}_dq"

    for layer in range(6):
        kind = damage[1] if damage and damage[0] == layer else None
        matrix = random.normal(0, 0.4, (32, 32)) * (1.5 if kind == "weight" else 1)
        weights[f"w{layer}"] = matrix.astype("e" if style == "half" else "f")
        inputs = [rounded(tip, 0.06), rounded(f"w{layer}", 0.02)]
        nodes.append(node("MatMul", inputs, f"m{layer}", f"/layers.{layer}/fc/MatMul"))
        nodes.append(
            node(
                "Sub" if kind == "operator" else "Add",
                [f"m{layer}", tip],
                f"s{layer}",
                f"/layers.{layer}/Add",
            )
        )
        nodes.append(node("Sin", [f"s{layer}"], f"a{layer}", f"/layers.{layer}/act/Sin"))
        tip = f"a{layer}"
    return save(path, nodes, {"x": ("e" if style == "half" else "f", [8, 32])}, [tip], weights)


def configure(folder, e2e=None, **common):
    path = folder / "config.json"
    settings = {"path": str(folder / "dump"), "net_name": "net"} | common
    path.write_text(json.dumps({"common_dump_settings": settings, "e2e_dump_settings": e2e or {}}))
    return path


def records(folder):
    return json.loads((folder / "manifest.json").read_text())["tensors"]


def tensors(folder):
    return {record["tensor"]: np.load(folder / record["file"]) for record in records(folder)}


def rows(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))
