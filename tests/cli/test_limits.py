"""Input past a limit is refused quickly, in little memory."""

import math
import re
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import onnx.parser
import pytest
from dump_harness import COMMAND, call, cnn, graph, node, save
from onnx import helper, numpy_helper
from training_harness import mlp

import actorflow

X = {"x": ("f", [1])}


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    return call(*arguments, "--threads", 1, status=2, preexec_fn=cap).stderr


def with_functions(path, calls, callees):
    """Function `f{n}` calls `f{callees[n]}` so many times in a row."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]

    def function(number, callee):
        op = {"op_type": "Neg"} if callee is None else {"op_type": f"f{callee}", "domain": "own"}
        nodes = [helper.make_node(inputs=[f"t{at}"], outputs=[f"t{at + 1}"], **op) for at in range(calls)]
        return helper.make_function("own", f"f{number}", ["t0"], [f"t{calls}"], nodes, opsets)

    main = graph([helper.make_node("f0", ["x"], ["y"], domain="own")], X, ["y"])
    functions = [function(*entry) for entry in enumerate(callees)]
    onnx.save(helper.make_model(main, opset_imports=opsets, functions=functions), path)
    return path


def nested(path, depth):
    inner = graph([node("Neg", ["x"], "y0")], {}, ["y0"])
    for level in range(1, depth + 1):
        other = graph([node("Abs", ["x"], f"z{level}")], {}, [f"z{level}"])
        inner = graph(
            [node("If", ["c"], f"y{level}", then_branch=inner, else_branch=other)], {}, [f"y{level}"]
        )
    return save(path, inner.node, X | {"c": ("?", [])}, [f"y{depth}"])


def test_functions_that_unfold_to_too_many_nodes(tmp_path):
    model = with_functions(tmp_path / "m.onnx", 10, [*range(1, 12), None])
    assert "past the limit of 1000000 nodes" in refusal("run", model)


def test_a_function_that_calls_itself(tmp_path):
    assert "nested past the limit of 24" in refusal("run", with_functions(tmp_path / "m.onnx", 1, [1, 0]))


def test_subgraphs_nest_to_the_limit_and_no_further(tmp_path):
    call("run", nested(tmp_path / "deep.onnx", 24))
    assert "nested past the limit of 24" in refusal("run", nested(tmp_path / "deeper.onnx", 25))


def test_a_built_subgraph_counts_for_each_use():
    inner = actorflow.GraphBuilder()
    inner.output("y", inner.constant(1))
    for _ in range(23):
        outer = actorflow.GraphBuilder()
        outer.output("y", outer.op("If", [outer.constant(True)], then_branch=inner, else_branch=inner))
        inner = outer
    with pytest.raises(actorflow.Error, match="past the limit of 1000000 nodes"):
        actorflow.Engine().load(inner)


@pytest.mark.parametrize(
    ("elements", "cause"), [(1 << 39, "past the limit of 1 TiB"), (1 << 32, "out of memory")]
)
def test_a_tensor_that_is_too_large(tmp_path, elements, cause):
    model = save(
        tmp_path / "m.onnx", [node("Expand", ["x", "size"], "y")], X, ["y"], {"size": np.int64([elements])}
    )
    assert cause in refusal("run", model)


@pytest.mark.parametrize(("ranks", "cause"), [(4097, "past the limit of 4096"), (1 << 30, "from 1 to 65535")])
def test_too_many_ranks(tmp_path, ranks, cause):
    assert cause in refusal(*mlp(tmp_path).arguments("--ranks", ranks))


@pytest.mark.parametrize("command", [("run", "--iterations", "1000000000"), ("bench", "--seconds", "1000")])
def test_ctrl_c_finishes_the_dump_and_the_trace(tmp_path, command):
    dump, trace = tmp_path / "dump", tmp_path / "trace"
    words = [
        COMMAND,
        command[0],
        cnn(tmp_path / "m.onnx"),
        *command[1:],
        "--dump-dir",
        dump,
        "--trace",
        trace,
    ]
    with subprocess.Popen(words) as process:
        while process.poll() is None and not list(dump.glob("rank_0/*/0/3/manifest.json")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert all((folder / "manifest.json").exists() for folder in dump.glob("rank_0/*/0/*"))
    assert not actorflow.read_trace(trace).is_truncated


@pytest.mark.parametrize(
    ("count", "body"),
    [
        (1, "y{0} = MatMul(x, w{0})"),
        (1, "i = ArgMax<axis = 1, keepdims = 0>(x)  y{0} = Gather(w{0}, i)"),
        (16, "t{0} = Transpose(w{0})  y{0} = MatMul(x, t{0})"),
    ],
)
def test_external_weights_are_not_held_twice(tmp_path, count, body):
    def peak_bytes(side):
        nodes = " ".join(body.format(index) for index in range(count))
        outputs = ", ".join(f"float[1, {side}] y{index}" for index in range(count))
        head = '<ir_version: 9, opset_import: ["": 18]>'
        model = onnx.parser.parse_model(f"{head} g (float[1, {side}] x) => ({outputs}) {{ {nodes} }}")
        weight = np.ones((side, side), np.float32)
        model.graph.initializer.extend(numpy_helper.from_array(weight, f"w{index}") for index in range(count))
        onnx.save(model, path := tmp_path / f"{side}.onnx", save_as_external_data=True)
        program = (
            "import actorflow, sys; actorflow.Engine(1).load(sys.argv[1]); print(open(sys.argv[2]).read())"
        )
        status = subprocess.check_output(
            [sys.executable, "-c", program, path, "/proc/self/status"], text=True
        )
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    side = 6144 // math.isqrt(count)
    assert peak_bytes(side) - peak_bytes(16) < 1.5 * count * side * side * 4


@pytest.mark.parametrize("stacks", [2, 4, 6, 8, 10, 14])
def test_a_thread_that_cannot_start_is_an_error(tmp_path, stacks):
    def make_room_for_so_many_threads():
        resource.setrlimit(resource.RLIMIT_STACK, (2**32, 2**32))
        resource.setrlimit(resource.RLIMIT_AS, (stacks * 2**32 - 2**30,) * 2)

    flags = "--threads=6", "--ranks=2", "--trace", tmp_path / "trace", "--dump-dir", tmp_path / "dump"
    words = [COMMAND, *map(str, mlp(tmp_path).arguments(*flags))]
    ended = subprocess.run(words, preexec_fn=make_room_for_so_many_threads, capture_output=True, timeout=120)
    assert ended.returncode == (2 if b"cannot start" in ended.stderr else 0)
    assert ended.returncode == 2 or stacks > 6
