import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import actorflow

X = {"x": np.linspace(-1, 1, 8, dtype="f").reshape(2, 4)}


def layer(scale=1.0):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a/product"], "dense"),
        helper.make_node("Relu", ["a/product"], ["y"], "relu"),
    ]
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 4])] for name in "xy"]
    graph = helper.make_graph(
        nodes, "layer", *ports, [numpy_helper.from_array(scale * np.eye(4, dtype="f"), "w")]
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10
    ).SerializeToString()


def dumped(path, source, **options):
    model = actorflow.Engine(1).load(source, dump=actorflow.DumpOptions(path, synchronous=True, **options))
    model.run(X)
    return path


def test_a_dump_is_indexed_by_rank_iteration_and_name(tmp_path):
    model = actorflow.Engine(2).load(layer(), dump_dir=tmp_path)
    results = [model.run({"x": X["x"] * step}) for step in range(3)]
    model.flush()
    dump = actorflow.open_dump(tmp_path)
    assert (dump.ranks, dump.iterations()) == ([0], [0, 1, 2])
    assert np.array_equal(dump[0, 2, "y"], results[2]["y"])
    assert np.array_equal(dump[0, 2, "w"], np.eye(4))
    assert {"x", "y"} <= set(dump[0, 1])
    with pytest.raises(KeyError, match="no iteration 3"):
        dump[0, 3]


def test_a_live_model_starts_marks_and_stops(tmp_path):
    model = actorflow.Engine(1).load(layer())
    model.run(X)
    model.start_dump(actorflow.DumpOptions(tmp_path, marked=["relu"], saved_data="statistic"))
    model.mark_for_dump("dense")
    model.run(X)
    model.stop_dump()
    model.run(X)
    dump = actorflow.open_dump(tmp_path)
    assert dump.iterations() == [1]
    assert list(dump[0, 1]) == ["a/product", "y"]
    assert dump[0, 1].record("dense")["statistics"]["min"] == -1


def test_bad_options_are_named(tmp_path):
    with pytest.raises(actorflow.Error, match="8-5"):
        dumped(tmp_path, layer(), iterations="8-5")


def test_a_dump_is_complete_at_exit(tmp_path):
    (tmp_path / "layer.onnx").write_bytes(layer())
    script = """if True:
        import actorflow, ctypes
        model = actorflow.Engine().load("layer.onnx", dump_dir="dump")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(model))
        for _ in range(50):
            model.run(model.with_random_inputs())
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)
    assert len(actorflow.open_dump(tmp_path / "dump").iterations()) == 50


def test_diff_names_the_weight(tmp_path):
    a = dumped(tmp_path / "a", layer())
    assert actorflow.diff(a, a).first is None
    report = actorflow.diff(a, dumped(tmp_path / "b", layer(2)))
    assert (report.first["node"], report.first["tensor"]) == ("dense", "w")
    assert "node 'dense'" in str(report)


def biased(bias, is_quantized):
    """A dense layer, with the names that ONNX Runtime's quantiser gives."""
    constants = {"w": np.eye(4, dtype="f"), "b": bias.astype("f")}
    nodes = [helper.make_node("Gemm", ["rounded" if is_quantized else "x", "w", "b"], ["y"], "dense")]
    if is_quantized:
        constants |= {"scale": np.float32(0.01), "zero": np.uint8(128)}
        constants["b_quantized"] = np.rint(constants.pop("b") / constants["scale"]).astype("i4")
        nodes[:0] = [
            helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["bytes"]),
            helper.make_node("DequantizeLinear", ["bytes", "scale", "zero"], ["rounded"]),
            helper.make_node("DequantizeLinear", ["b_quantized", "scale"], ["b"]),
        ]
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 4])] for name in "xy"]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    return helper.make_model(
        helper.make_graph(nodes, "biased", *ports, weights),
        opset_imports=[helper.make_opsetid("", 21)],
        ir_version=10,
    ).SerializeToString()


@pytest.mark.parametrize("saved_data", ["tensor", "statistic"])
def test_a_quantised_bias_differs_only_beyond_its_rounding(tmp_path, saved_data):
    bias = np.array([0.123, -0.456, 0.789, 1.012])
    floats, healthy, faulty = (
        dumped(tmp_path / name, biased(factor * bias, name != "floats"), saved_data=saved_data)
        for name, factor in [("floats", 1), ("healthy", 1), ("faulty", 1.1)]
    )
    assert actorflow.diff(floats, healthy).first is None
    assert actorflow.diff(floats, faulty).first["tensor"] == "b"


def test_a_reference_dump_from_onnx_runtime(tmp_path):
    pytest.importorskip("onnxruntime")
    reference = actorflow.write_reference_dump(layer(), X, tmp_path / "reference")
    assert np.array_equal(actorflow.open_dump(reference)[0, 0, "a/product"], X["x"])
    assert actorflow.diff(dumped(tmp_path / "same", layer(), interior=True), reference).compared == 3
    assert actorflow.diff(dumped(tmp_path / "other", layer(2)), reference).first["node"] == "dense"


def test_one_call_compares_with_onnx_runtime(tmp_path):
    pytest.importorskip("onnxruntime")
    report = actorflow.diff_onnxruntime(layer(1 / 3), X, precision="fp16", target="cube")
    assert report.first is None and 1e-5 < report.outputs["y"] < 2e-3
    assert actorflow.diff_onnxruntime(layer(1 / 3), X, precision="fp16", target="cube", tolerance=1e-6).first
    report.write_html(tmp_path / "page.html")
    assert '"dense"' in (tmp_path / "page.html").read_text()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_one_call_compares_with_a_pytorch_module(tmp_path, dynamo):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(2, 4, 5, 5)
    relu = nn.ReLU()
    module = nn.Sequential(*(nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), relu) for _ in range(3)))
    module(x * 3)
    torch.onnx.export(module.eval(), (x,), path := tmp_path / "net.onnx", dynamo=dynamo, verbose=False)
    report = actorflow.diff_torch(path, module.train(), x)
    assert report.first is None and report.compared >= 5 and module.training
    module[1][0].weight.data *= 2
    assert actorflow.diff_torch(path, module, x).worst[0]["module"] in ("1.0", "1.1")
