"""The forms that inputs, names and commands may take on the command line."""

import io
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from dump_harness import COMMAND, call

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def save(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}'), path)


def proto(array, name=None):
    return onnx.numpy_helper.from_array(array, name).SerializeToString()


def packed(write, *arrays, **named):
    write(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def output_of(*arguments, stdin=b""):
    subprocess.run([COMMAND, "run", *arguments, "-o", "out"], input=stdin, check=True)
    return np.load("out/y.npy")


@pytest.fixture(autouse=True)
def _in_a_folder_with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("one.onnx", "g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    save("two.onnx", "g (float[n, k] a, float[n, k] b) => (float[n, k] y) { y = Sub(a, b) }")


@pytest.mark.parametrize(
    "contents",
    [packed(np.save, X), packed(np.savez, X), packed(np.savez_compressed, x=X, labels=X), proto(X)],
    ids=["npy", "npz", "npz with more", "pb"],
)
def test_one_input_is_read_by_its_contents_from_a_file_or_a_pipe(contents):
    Path("a=b").write_bytes(contents)
    for arguments in ["a=b"], ["-i", "a=b"], ["--input", "x=a=b"], ["-i", "-"], ["-i", "x=/dev/stdin"]:
        np.testing.assert_array_equal(output_of("one.onnx", *arguments, stdin=contents), -X)
    Path("cut").write_bytes(contents[:-5])
    assert "'cut'" in call("run", "one.onnx", "cut", status=2).stderr


def test_several_inputs_go_by_the_names_in_their_files():
    np.savez("both.npz", b=X, a=3 * X)
    np.savez("a.npz", a=3 * X)
    np.save("b.npy", X)
    Path("b.pb").write_bytes(proto(X, "b"))
    for arguments in ["both.npz"], ["b.pb", "a.npz"], ["-i", "a=both.npz", "-i", "b=b.npy"]:
        np.testing.assert_array_equal(output_of("two.onnx", *arguments), 2 * X)
    assert "NAME=b.npy" in call("run", "two.onnx", "b.npy", status=2).stderr
    assert "'b' is given twice" in call("run", "two.onnx", "both.npz", "b.pb", status=2).stderr
    assert "'b' is missing" in call("run", "two.onnx", "a.npz", status=2).stderr
    assert "inputs are" in call("run", "one.onnx", "both.npz", status=2).stderr
    assert "'b' is not given" in call("bench", "two.onnx", "-i", "a.npz", "--seconds", 0.01).stderr


def test_a_run_does_not_replace_its_archive():
    np.savez("x.npz", X)
    call("run", "one.onnx", "x.npz", "--trace", "x.npz", status=2)
    np.testing.assert_array_equal(np.load("x.npz")["arr_0"], X)


@pytest.mark.parametrize("names", [(None, None), ("b", "a")])
def test_a_test_data_set_is_checked(names):
    (folder := Path("test_data_set_0")).mkdir()
    assert "not a test_data_set" in call("run", "two.onnx", folder, status=2).stderr
    for place, array in enumerate([X, 3 * X] if names[0] else [3 * X, X]):
        (folder / f"input_{place}.pb").write_bytes(proto(array, names[place]))

    def verdict(expected, *flags, status):
        (folder / "output_0.pb").write_bytes(proto(expected))
        ended = call("run", "two.onnx", "-i", folder, "--json", *flags, status=status)
        return json.loads(ended.stdout)["outputs"][0]["mismatch"]

    assert verdict(2.001 * X, status=0) is None
    assert verdict(2.1 * X, status=1).startswith("5 of 6 elements differ; element 1 is 2,")
    assert verdict(2.1 * X, "--rtol", 0.1, status=0) is None
    assert verdict(X + np.nan, status=1) and verdict(X + np.inf, status=1)
    assert "float32[3, 2]" in verdict(2 * X.T, status=1)


def test_a_sequence_of_strings_is_read_written_and_checked():
    save("model.onnx", "g (seq(string[]) x) => (seq(string[]) y) { y = Identity(x) }")
    words = [np.array(["a", "ü"]), np.array(["b"])]
    np.savez("x.npz", **{f"x.{place}": item for place, item in enumerate(words)})
    assert '"a" "ü"' in call("run", "model.onnx", "x.npz").stdout
    call("run", "model.onnx", "x.npz", "-o", "out")
    assert [np.load(f"out/y.{place}.npy").tolist() for place in range(2)] == [["a", "ü"], ["b"]]

    (folder := Path("test_data_set_0")).mkdir()
    for name, items, status in [("input", words, 0), ("output", words, 0), ("output", [words[0]] * 2, 1)]:
        sequence = onnx.numpy_helper.from_list([item.astype(object) for item in items])
        (folder / f"{name}_0.pb").write_bytes(sequence.SerializeToString())
        call("run", "model.onnx", folder, status=status)


def test_an_initializer_is_replaced():
    save("model.onnx", "g (float[3] x) => (float[3] y) <float[3] w = {1, 1, 1}> { y = Mul(x, w) }")
    np.save("x.npy", X[1])
    np.testing.assert_array_equal(output_of("model.onnx", "x.npy", "--initializer", "w=x.npy"), X[1] ** 2)


def test_a_shape_reaches_the_inputs_that_share_its_names():
    for flags in ["--shape", "a=8x16"], ["--shape", "n=8", "--shape", "k=16"]:
        assert "y: float32[8, 16]" in call("run", "two.onnx", *flags).stdout
    benchmark = ["bench", "one.onnx", "two.onnx", "--seconds", 0.01]
    assert "float32[1, 5]" in call(*benchmark, "--shape", "k=5").stderr
    assert "'q'" in call(*benchmark, "--shape", "q=5", status=2).stderr


def test_inspect_and_explain_show_shapes():
    assert "x  float32[n, 3]" in call("inspect", "one.onnx").stdout
    assert json.loads(call("inspect", "two.onnx", "--json").stdout)["operators"] == {"Sub": 1}
    assert "[n, 3]" in call("explain", "one.onnx").stdout
    nodes = json.loads(call("explain", "one.onnx", "--json").stdout)["nodes"]
    assert [node["output_shapes"] for node in nodes if node["op"] == "Neg"] == [[["n", 3]]]


@pytest.mark.parametrize(
    ("flags", "is_rounded"),
    [
        (["--fix-precision", "mul=fp16"], True),
        (["--fix-precision", "name-regex(sc.*)=float16"], True),
        (["--fix-precision", "Mul=fp16", "--fix-precision", "scale=fp32"], False),
        (["--precision", "float16", "--target", "cube"], True),
        (["--precision", "fp32"], False),
    ],
)
def test_precision_takes_patterns_and_both_spellings(flags, is_rounded):
    save(
        "model.onnx",
        """g (float[n] x) => (float[n] y, int64[1] area)
           { [scale] y = Mul(x, x)  size = Shape(x)  [score] area = Mul(size, size) }""",
    )
    np.save("x.npy", x := np.float32([1.0001]))
    assert output_of("model.onnx", "x.npy", *flags) == (1 if is_rounded else x * x)


def test_a_precision_pattern_must_match():
    assert "'Conv'" in call("run", "one.onnx", "--fix-precision", "Conv=fp16", status=2).stderr


def test_a_mistyped_word_gets_the_nearest():
    assert "'inspect'" in call("inspcet", "one.onnx", status=2).stderr
    assert "'train'" in call("help", "trian", status=2).stderr
    assert "'--threads'" in call("run", "one.onnx", "--thread", 1, status=2).stderr
    assert call("help", "run").stdout == call("run", "--help").stdout
    assert call("help").stdout == call("--help").stdout


def test_a_terminal_shows_progress():
    screen, terminal = pty.openpty()
    with subprocess.Popen([COMMAND, "run", "one.onnx", "--iterations", str(1 << 50)], stderr=terminal) as run:
        os.close(terminal)
        shown = b""
        while b" of %d" % (1 << 50) not in shown:
            shown += os.read(screen, 1000)
        run.send_signal(signal.SIGTERM)
    assert run.returncode == 143 and os.read(screen, 1000).endswith(b"\x1b[K\r")
    os.close(screen)
