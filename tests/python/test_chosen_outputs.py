"""A run that names its outputs gives those, and skips the work for the rest."""

import numpy as np
import pytest

import actorflow

X = np.array([-1, 2, 3], np.float32)
# The lookup fails wherever it is computed, which shows whether it was.
FAILING = {"x": X, "index": np.array([7])}


@pytest.fixture
def model(engine):
    graph = actorflow.GraphBuilder()
    x = graph.input("x", "float32", [None])
    positive = graph.op("Relu", [x])
    picked = graph.op("Gather", [positive, graph.input("index", "int64", [1])], "lookup")
    graph.output("positive", positive)
    graph.output("picked", graph.op("Neg", [picked]))
    graph.output("negated", graph.op("Neg", [positive]))
    graph.output("size", graph.op("Shape", [graph.op("Concat", [picked, x], axis=0)]))
    return engine.load(graph)


def test_outputs_come_in_the_order_asked_for_with_the_same_bits(model):
    inputs = {"x": X, "index": np.array([2])}
    whole = model.run(inputs)
    for names in (["negated", "positive"], ["picked"], [], list(whole)):
        for result in (model.run(inputs, outputs=names), model.submit(inputs, outputs=names).result()):
            assert list(result) == names
            assert all(result[name].tobytes() == whole[name].tobytes() for name in names)
    assert list(model.run(inputs)) == list(whole)


def test_work_for_other_outputs_is_skipped(model):
    assert model.run(FAILING, ["negated"])["negated"].tolist() == [0, -2, -3]
    assert model.run(FAILING, ["size"])["size"].tolist() == [4]
    for names in (["picked"], None):
        with pytest.raises(actorflow.Error, match="lookup"):
            model.run(FAILING, names)


def test_an_unknown_name_is_refused_and_takes_no_step(model):
    with pytest.raises(actorflow.Error, match="no output 'logits'; its outputs are 'positive', 'picked'"):
        model.run(FAILING, ["logits"])
    with pytest.raises(TypeError):
        model.run(FAILING, "size")
    assert model.run(FAILING, ["size"]).global_step == 0


def test_a_loop_runs_only_where_it_is_chosen(engine, counting_loop):
    model = engine.load(counting_loop)
    assert model.run({"n": np.int64(3)}, ["total"])["total"] == 3
    assert model.run({"n": np.int64(1 << 60)}, [], timeout=60) == {}


def test_variables_are_still_assigned(engine):
    graph = actorflow.GraphBuilder()
    x, total = graph.input("x", "float32", [3]), graph.variable("total", np.zeros(3, np.float32))
    graph.output("sum", graph.assign(total, graph.op("Add", [total, x])))
    graph.output("negated", graph.op("Neg", [x]))
    model = engine.load(graph)
    for _ in range(2):
        model.run({"x": X}, ["negated"])
    assert model.variable("total").tolist() == (2 * X).tolist()
