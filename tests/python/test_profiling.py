"""Recording and profiling real runs."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import actorflow

ROOT = Path(__file__).parents[2]


def branches(size):
    """A product beside a node that takes next to no time."""
    graph = actorflow.GraphBuilder()
    x = graph.input("x", "float32", [None, size])
    graph.output("y", graph.op("MatMul", [x, graph.constant(np.ones((size, size), np.float32))], "heavy"))
    graph.output("z", graph.op("Neg", [graph.input("w", "float32", [1])], "light"))
    return graph


def inputs(rows, size):
    return {"x": np.ones((rows, size), np.float32), "w": np.ones(1, np.float32)}


@pytest.mark.parametrize("threads", [1, 2])
def test_a_live_engines_trace_has_its_kernels_and_their_real_work(tmp_path, threads):
    engine = actorflow.Engine(threads)
    model = engine.load(branches(512))
    model.run(inputs(1, 512))
    engine.start_trace(tmp_path / "trace")
    for rows in [256, 512] * 4:
        model.run(inputs(rows, 512))
    engine.stop_trace()

    report = actorflow.profile(tmp_path / "trace")
    nodes = {node["name"]: node for node in report.nodes}
    (planned,) = (node for node in model.explain()["nodes"] if node["name"] == "heavy")
    assert (nodes["heavy"]["kernel"], nodes["heavy"]["firings"]) == (planned["kernel"], 8)
    assert nodes["heavy"]["operations"] == 4 * 2 * (256 + 512) * 512 * 512
    assert nodes["heavy"]["critical_ms"] > nodes["light"]["critical_ms"]
    assert nodes["heavy"]["slack_ms"] < nodes["light"]["slack_ms"]
    assert 0 < report.critical_path_ms <= report.wall_ms
    assert sum(use["wall_ms"] for use in report.time) == pytest.approx(report.wall_ms)
    assert (report.threads, report.is_truncated) == (threads, False)
    assert report.what_if("node:heavy=2")["speedup"] > 1
    assert "heavy" in str(report)
    assert report.compare(actorflow.profile(tmp_path / "trace", step=1)).nodes[0].keys() >= {"change_ms"}


def test_times_are_on_the_monotonic_clock(tmp_path):
    engine = actorflow.Engine(1, trace=tmp_path / "trace")
    model = engine.load(branches(4))
    time.sleep(0.1)
    before = time.monotonic_ns()
    model.run(inputs(1, 4))
    engine.stop_trace()
    after = time.monotonic_ns()
    messages = actorflow.read_trace(tmp_path / "trace").messages
    run = messages[messages["run"] == 1]
    assert before - 50_000 <= run["sent"].min() <= run["finished"].max() <= after + 50_000


def test_only_the_chosen_steps_are_recorded(tmp_path):
    engine = actorflow.Engine(1, trace=tmp_path / "trace", trace_steps="2-3|7")
    model = engine.load(branches(4))
    for _ in range(50):
        model.run(inputs(1, 4))
    engine.flush()
    report = actorflow.profile(tmp_path / "trace")
    assert [step["step"] for step in report.steps] == [2, 3, 7]
    assert "planning" in {use["name"] for use in report.time}
    assert not report.is_truncated
    assert (
        actorflow.read_trace(tmp_path / "trace").messages["kind"] == actorflow.trace.Kind["submit"]
    ).sum() == 3
    with pytest.raises(actorflow.Error, match="steps to trace"):
        engine.start_trace(tmp_path / "other", "3-1")


def test_no_message_of_many_threads_is_lost(counting_loop, tmp_path):
    engine = actorflow.Engine(2, trace=tmp_path / "trace")
    model = engine.load(counting_loop)
    for future in [model.submit({"n": np.array(2000)}) for _ in range(6)]:
        future.result()
    engine.stop_trace()
    assert np.all(np.diff(actorflow.read_trace(tmp_path / "trace").messages["started"]) >= 0)
    report = actorflow.profile(tmp_path / "trace")
    assert 12_000 in [node["firings"] for node in report.nodes if node["op"] == "Add"]
    assert all(step["critical_path_ms"] <= step["wall_ms"] for step in report.steps)


def test_a_killed_process_leaves_even_a_few_messages_readable(counting_loop, tmp_path):
    trace = tmp_path / "trace"
    code = """if True:
        import sys, numpy, actorflow
        model = actorflow.Engine(1, trace=sys.argv[2]).load(sys.argv[1])
        model.run({"n": numpy.array(1)})
        print(flush=True)
        sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", code, counting_loop, trace], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        deadline = time.monotonic() + 30
        while not actorflow.profile(trace).steps and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
    report = actorflow.profile(trace)
    assert (report.is_truncated, len(report.steps)) == (True, 1)


def test_dumps_show_in_the_profile_and_its_export(tmp_path):
    engine = actorflow.Engine(1, trace=tmp_path / "trace")
    engine.load(branches(64), dump_dir=tmp_path / "dump").run(inputs(8, 64))
    engine.flush()
    report = actorflow.profile(tmp_path / "trace")
    assert report.dump_ms > 0
    report.write_chrome(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    counters = {event["name"] for event in events if event["ph"] == "C" and event["args"]["value"] > 0}
    assert counters == {"mailbox depth", "memory", "dump backlog"}


def test_the_tables_are_records_for_pandas(tmp_path):
    engine = actorflow.Engine(1, trace=tmp_path / "trace")
    engine.load(branches(4)).run(inputs(1, 4))
    engine.stop_trace()
    report = actorflow.profile(tmp_path / "trace")
    for table in (report.nodes, report.operators, report.steps, report.time, report.critical_path):
        assert len({tuple((key, type(value)) for key, value in row.items()) for row in table}) == 1


def test_a_file_that_cannot_grow_is_an_error(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(actorflow.Error, match="File too large"):
            actorflow.Engine(1, trace=tmp_path / "trace")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_sample(tmp_path):
    ended = subprocess.run(
        [sys.executable, ROOT / "samples/profile_trace.py", tmp_path], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    assert "Findings" in ended.stdout and (tmp_path / "profile.html").exists()


def test_rates_use_the_sizes_that_the_data_gave(tmp_path):
    graph = actorflow.GraphBuilder()
    rows = graph.op(
        "Compress", [graph.input("x", "float32", [64, 8]), graph.input("keep", "bool", [64])], axis=0
    )
    graph.output("y", graph.op("MatMul", [rows, graph.constant(np.ones((8, 4), "f"))], "dense"))
    engine = actorflow.Engine(1, trace=tmp_path / "trace")
    model = engine.load(graph)
    for kept in (3, 50, 3):
        model.run({"x": np.ones((64, 8), "f"), "keep": np.arange(64) < kept})
    engine.stop_trace()
    profile = actorflow.profile(tmp_path / "trace")
    (dense,) = (node for node in profile.nodes if node["name"] == "dense")
    assert dense["operations"] == 2 * 56 * 8 * 4
    assert all(node["kernel"] for node in profile.nodes)
    assert 50 * 8 * 4 in [tensor["bytes"] for tensor in profile.memory]
