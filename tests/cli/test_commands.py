"""The command line, as its users meet it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).parents[2]
HEADER = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
X = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHTS = np.array([1, 2, 3], np.float32)


def actorflow(*arguments):
    command = [ROOT / "build/actorflow", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def answer(*arguments):
    ended = actorflow(*arguments, "--json")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def assert_fails(cause, *arguments):
    ended = actorflow(*arguments)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert cause in ended.stderr and ended.stderr.count("\n") == 1


def save(path, nodes="[scale] y = Mul(x, w)", functions="", **options):
    model = onnx.parser.parse_model(
        f"{HEADER} g (float[n, 3] x) => (float[n, 3] y) {{ {nodes} }} {functions}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, path, **options)
    return path


def save_with_external_data(path):
    return save(path, save_as_external_data=True, location="weights.bin", size_threshold=0)


def output_of(model):
    (output,) = answer("run", model, "--input", "x=x.npy", "--output", "out")["outputs"]
    return np.load(output["file"])


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model_and_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("model.onnx")
    np.save("x.npy", X)


def test_run_reports_its_outputs_and_the_step():
    result = answer("run", "model.onnx", "--input", "x=x.npy", "--output", "out", "--iterations", 3)
    assert result["outputs"] == [{"name": "y", "dtype": "float32", "shape": [2, 3], "file": "out/y.npy"}]
    assert result["global_step"] == 2
    np.testing.assert_array_equal(np.load("out/y.npy"), X * WEIGHTS, strict=True)


def test_run_says_when_inputs_are_random():
    ended = actorflow("run", "model.onnx", "--shape", "x=5x3")
    assert "float32[5, 3]" in ended.stdout and "random" in ended.stderr


def test_explain_reports_the_plan():
    plan = answer("explain", "model.onnx", "--dot", "plan.dot")
    assert all({"name", "op", "provider", "kernel"} <= node.keys() for node in plan["nodes"])
    assert (plan["conversions"], plan["optimal"]) == (0, True)
    assert 0 < plan["cost"] <= plan["greedy_cost"]
    assert "scale" in Path("plan.dot").read_text()


def test_bench_reports_latency_and_throughput():
    result = answer("bench", "model.onnx", "model.onnx", "--clients", 2, "--seconds", 0.05)
    assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p99"]
    assert result["runs_per_second"] > 0


@pytest.mark.parametrize("command", ["run", "explain", "bench"])
def test_a_bad_model_gets_one_message(command):
    whole = Path("model.onnx").read_bytes()
    Path("cut.onnx").write_bytes(whole[: len(whole) // 2])
    assert_fails("missing.onnx", command, "missing.onnx")
    assert_fails("truncated", command, "cut.onnx")
    assert_fails("cycle", command, save("loop.onnx", "a = Add(x, y) y = Relu(a)"))
    assert_fails("Frobnicate", command, save("unknown.onnx", "y = Frobnicate(x)"))


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [("z", X, "no input 'z'"), ("x", X.T, "float32[3, 2]"), ("x", X.astype("f8"), "float64")],
)
def test_a_bad_input_gets_one_message(name, array, cause):
    np.save("bad.npy", array)
    assert_fails(cause, "run", "model.onnx", "--input", f"{name}=bad.npy")


@pytest.mark.parametrize(
    ("array", "version"), [(np.asfortranarray(X), (1, 0)), (X.astype(">f4"), (1, 0)), (X, (2, 0))]
)
def test_every_kind_of_npy_is_read(array, version):
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    np.testing.assert_array_equal(output_of("model.onnx"), X * WEIGHTS)


def test_external_data_is_read():
    np.testing.assert_array_equal(output_of(save_with_external_data("split.onnx")), X * WEIGHTS)
    Path("weights.bin").write_bytes(b"\0")
    assert_fails("truncated", "run", "split.onnx")


def test_external_data_is_read_through_a_hub_cache():
    save_with_external_data("split.onnx")
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    for name, blob in (("split.onnx", "blobs/1"), ("weights.bin", "blobs/2")):
        Path(name).rename(blob)
        Path("snapshot", name).symlink_to(f"../{blob}")
    np.testing.assert_array_equal(output_of("snapshot/split.onnx"), X * WEIGHTS)


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    model = onnx.load(save_with_external_data("split.onnx"), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    Path("inner").mkdir()
    Path("inner/link.bin").symlink_to("../weights.bin")
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert_fails("outside the model's folder", "run", "inner/model.onnx")


def test_local_functions_are_inlined():
    functions = """
        <domain: "local", opset_import: ["" : 18]>
        Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Flip (a) => (b) { c = Neg(a) b = local.Leak<slope = 0.5>(c) }
    """
    np.testing.assert_array_equal(output_of(save("functions.onnx", "y = local.Flip(x)", functions)), -X / 2)


def test_python_offers_the_same_command():
    for model in ("model.onnx", "missing.onnx"):
        ended = subprocess.run(
            [sys.executable, "-m", "actorflow", "run", model], capture_output=True, text=True
        )
        native = actorflow("run", model)
        assert (ended.returncode, ended.stdout, ended.stderr) == (
            native.returncode,
            native.stdout,
            native.stderr,
        )


def test_the_page_of_operators_is_current():
    page = (ROOT / "docs/operators.md").read_text()
    assert page == actorflow("operators").stdout, "run: build/actorflow operators > docs/operators.md"


def test_run_writes_only_the_chosen_outputs(tmp_path):
    text = f"{HEADER} g (float[2] x) => (float[2] a, float[2] b) {{ a = Neg(x) b = Abs(x) }}"
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "two.onnx")
    outputs = answer("run", "--output-name", "b", path, "--output", tmp_path / "out")["outputs"]
    assert [output["name"] for output in outputs] == ["b"]
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["b.npy"]
    ended = actorflow("run", path, "--output-name", "c")
    assert ended.returncode == 2 and "no output 'c'; its outputs are 'a', 'b'" in ended.stderr
