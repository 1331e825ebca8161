"""What a model says of itself, the names of its sizes, and its initializers."""

import numpy as np
import onnx
import pytest

import actorflow

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.array([1, 2, 3], np.float32)


def parse(graph, opsets='"" : 18'):
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> {graph}")


@pytest.fixture
def scaling():
    model = parse(
        "g (float[n, 3] x, float[k] w) => (float[] y) <float c = {10}> { p = Mul(x, w) y = Add(p, c) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return model


def test_a_model_and_its_file_tell_the_same(engine, scaling):
    info, loaded = actorflow.inspect(scaling), engine.load(scaling).info
    assert info.inputs == [{"name": "x", "type": "tensor(float)", "shape": ["n", 3]}]
    assert (info.metadata, info.opsets, info.problem) == ({"labels": "cat,dog"}, {"ai.onnx": 18}, None)
    assert (info.operators, info.parameters, info.weight_bytes) == ({"Add": 1, "Mul": 1}, 4, 16)
    assert [port["name"] for port in info.overridable_initializers] == ["w"]
    assert (info.pop("outputs")[0]["shape"], loaded.pop("outputs")[0]["shape"]) == (None, ["n", 3])
    assert info == loaded


def test_a_model_that_cannot_be_loaded_can_be_inspected():
    model = parse("g (seq(map(int64, complex64)) x) => (float[] y) { y = my.Op(x) }", '"" : 18, "my" : 2')
    info = actorflow.inspect(model)
    assert info.inputs[0]["type"] == "seq(map(int64,tensor(complex64)))"
    assert info.operators == {"my::Op": 1} and "my::Op" in info.problem and "my::Op" in str(info)


def test_a_built_graph_has_its_info(unary):
    info = unary("Relu", "float64", (None, 2)).info
    assert info.outputs == [{"name": "y", "type": "tensor(double)", "shape": [None, 2]}]
    assert info.operators == {"Relu": 1}


def test_a_size_is_fixed_by_its_name(engine, scaling):
    model = engine.load(scaling, shapes={"n": 2})
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((2, 3), (2, 3))
    for shapes, cause in [
        ({"m": 2}, r'its sizes are \["n"\]'),
        ({"n": (2, 3)}, "names one size"),
        ({"n": -1}, "names one size"),
        ({"n": 2, "x": (4, 3)}, "cannot have the shape"),
    ]:
        with pytest.raises(actorflow.Error, match=cause):
            engine.load(scaling, shapes=shapes)


@pytest.mark.parametrize(
    ("shapes", "given", "expected"),
    [
        ({}, {}, [(1, 128), (128, 1), (1, 2, 128), (1, 256)]),
        ({"ids": (8, 16)}, {}, [(8, 16), (16, 8), (8, 2, 128), (8, 144)]),
        ({"batch": 3, "past": 0}, {}, [(3, 128), (128, 3), (3, 2, 0), (3, 128)]),
        ({"past": 5}, {"turned": (7, 4)}, [(4, 7), (7, 4), (4, 2, 5), (4, 12)]),
    ],
)
def test_random_inputs_agree_on_named_sizes(engine, shapes, given, expected):
    model = parse(
        """g (float[batch, length] ids, float[length, batch] turned, float[batch, 2, past] cache,
              float[batch, total] mask) => (float[] y) { y = Relu(ids) }"""
    )
    model.graph.input[3].type.tensor_type.shape.dim[1].dim_param = "past + length"
    given = {name: np.zeros(shape, np.float32) for name, shape in given.items()}
    inputs = engine.load(model, shapes=shapes).with_random_inputs(given)
    assert [inputs[name].shape for name in ("ids", "turned", "cache", "mask")] == expected


def test_an_overridable_initializer_is_an_input_with_a_default(engine, scaling, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(scaling, path, save_as_external_data=True, size_threshold=0)
    model = engine.load(path, overridable=["w", "c"])
    assert list(model.with_random_inputs()) == ["x"]
    for given, expected in [({"w": W[:1]}, X + 10), ({"c": np.float32(1)}, X * W + 1), ({}, X * W + 10)]:
        np.testing.assert_array_equal(model.run({"x": X} | given)["y"], expected)
    with pytest.raises(actorflow.Error, match="overridable"):
        engine.load(path).run({"x": X, "w": W})


def test_an_initializer_is_replaced_by_a_copy(engine, scaling):
    w = -W
    model = engine.load(scaling, initializers={"w": w})
    w[:] = 0
    np.testing.assert_array_equal(model.run({"x": X})["y"], X * -W + 10)
    for initializers, cause in [({"w": W[:2]}, r"float32\[3\]"), ({"v": W}, "no initializer 'v'")]:
        with pytest.raises(actorflow.Error, match=cause):
            engine.load(scaling, initializers=initializers)
