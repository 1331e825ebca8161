"""int4 and uint4 tensors, which files pack two to a byte."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import actorflow

pytestmark = pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])


def every_level(dtype):
    """An odd count, so that the last byte of a file is half used."""
    return (np.arange(21) % 16 + ml_dtypes.iinfo(dtype).min).reshape(3, 7).astype(dtype)


def test_moves_keep_the_values(engine, dtype):
    x, graph = every_level(dtype), actorflow.GraphBuilder()
    joined = graph.op("Concat", [graph.input("x", dtype, [None, 7]), graph.constant(x)], axis=0)
    picked = graph.op("Gather", [graph.op("Transpose", [joined]), graph.constant(np.array([6, 0, 2]))])
    graph.output("y", flat := graph.op("Reshape", [picked, graph.constant(np.array([-1]))]))
    graph.output("wide", graph.op("Cast", [flat], to=onnx.TensorProto.FLOAT))
    outputs, expected = engine.load(graph).run({"x": x}), np.concatenate([x, x]).T[[6, 0, 2]].ravel()
    assert (outputs["y"].dtype, outputs["y"].tobytes()) == (expected.dtype, expected.tobytes())
    np.testing.assert_array_equal(outputs["wide"], expected.astype("f4"))


@pytest.mark.parametrize("storage", ["raw", "int32_data", "external"])
def test_each_storage_is_read(engine, tmp_path, dtype, storage):
    x = every_level(dtype)
    tensor = numpy_helper.from_array(x, "x")
    if storage == "int32_data":
        tensor = helper.make_tensor("x", tensor.data_type, x.shape, x)
    node = helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.INT32)
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name="y")], [tensor])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=storage == "external", size_threshold=0)
    np.testing.assert_array_equal(engine.load(tmp_path / "model.onnx").run({})["y"], x.astype("i4"))


def test_a_saved_file_is_what_onnx_reads(tmp_path, dtype):
    x, graph = every_level(dtype), actorflow.GraphBuilder()
    graph.output("y", graph.op("Identity", [graph.constant(x)]))
    graph.save(tmp_path / "model.onnx")
    (tensor,) = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert tensor.raw_data == numpy_helper.from_array(x).raw_data


def transposition(dtype):
    graph = actorflow.GraphBuilder()
    graph.output("y", graph.op("Transpose", [graph.input("x", dtype, [3, 7])], "node"))
    return graph


def test_dumps_hold_the_values(tmp_path, dtype):
    x = every_level(dtype)
    for name in ("a", "b"):
        dump = actorflow.DumpOptions(tmp_path / name, synchronous=True, saved_data="full")
        actorflow.Engine(1).load(transposition(dtype), dump=dump).run({"x": x})
    np.testing.assert_array_equal(actorflow.open_dump(tmp_path / "a")[0, 0, "node"], x.T.astype("i1"))
    assert actorflow.diff(tmp_path / "a", tmp_path / "b").first is None


def test_the_command_reads_and_writes_them_as_bytes(tmp_path, dtype):
    x = every_level(dtype).astype("i1" if dtype == ml_dtypes.int4 else "u1")
    transposition(dtype).save(tmp_path / "model.onnx")

    def run(values):
        np.save(tmp_path / "x.npy", values)
        command = [sys.executable, "-m", "actorflow", "run", "model.onnx", "--input=x=x.npy", "--output=out"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "input 'x' has values that" in run(x + 1).stderr
    assert run(x).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), x.T, strict=True)
