import subprocess
import sys

import fuzzing
import numpy as np
import pytest
from dump_harness import graph, node
from onnx import helper

import actorflow


@pytest.mark.parametrize("reader", fuzzing.READERS)
def test_damaged_input_gets_a_result_or_an_error(reader):
    count = 1000 if reader in ("onnx", "operators") else 100
    ended = subprocess.run([sys.executable, fuzzing.__file__, reader, "0", str(count)], capture_output=True)
    assert ended.returncode == 0, ended.stderr[-3000:].decode(errors="replace")


def load(nodes, inputs, weights=None, opset=21, **options):
    model = helper.make_model(
        graph(nodes, inputs, ["y"], weights), opset_imports=[helper.make_opsetid("", opset)]
    )
    return actorflow.Engine(1).load(model.SerializeToString(), **options)


@pytest.mark.parametrize(
    ("only", "opset", "cause"),
    [
        (node("Not", ["x"], ""), 1, "could not be upgraded"),
        (node("Not", ["x"], "z"), 1, "nothing produces the output 'y'"),
        (node("Reshape", ["", "sizes"], "y"), 21, "input 0 is missing"),
        (node("Expand", ["x", "huge"], "y"), 21, "past the limit of 1 TiB"),
    ],
)
def test_models_that_once_crashed_are_refused(only, opset, cause):
    with pytest.raises(actorflow.Error, match=cause):
        load([only], {"x": ("?", [1]), "sizes": ("i8", [None])}, {"huge": np.int64([6, 3 << 60])}, opset)


def test_the_cube_reduces_an_empty_tensor():
    model = load([node("ReduceMax", ["x"], "y")], {"x": ("f", [0, 3, None, 2])}, target="cube")
    assert model.run({"x": np.zeros((0, 3, 2, 2), "f")})["y"].item() == -np.inf
