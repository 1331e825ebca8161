"""Strings, sequences, maps, optionals, sparse initializers and the small types, from Python to dumps."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import actorflow

WORDS = np.array([["ash", "", "épicéa"], ["a longer one " * 9, "nul\0inside", "🌲"]], object)
SMALL_FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def parse(text):
    header = '<ir_version: 10, opset_import: ["": 23, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(f"{header} main {text}")


def load(engine, text, **options):
    return engine.load(parse(text).SerializeToString(), **options)


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "actorflow", *arguments], capture_output=True, text=True)


MOVES = """(string[N, 3] x) => (string[3, M] y) <string[1, 3] more = {"p", "q", "r"}> {
    joined = Concat<axis = 0>(x, more)  turned = Transpose(joined)  y = StringConcat(turned, turned) }"""


@pytest.mark.parametrize(
    "given",
    [
        WORDS,
        WORDS.tolist(),
        WORDS.astype(str),
        np.asfortranarray(WORDS.astype(">U200")),
        WORDS.astype(np.dtypes.StringDType()),
        np.char.encode(WORDS.astype(str)),
    ],
)
def test_strings_come_in_every_numpy_form_and_go_out_as_objects(engine, given):
    y = load(engine, MOVES).run({"x": given})["y"]
    assert (y.dtype, y.tolist()) == (object, (np.vstack([WORDS, [*"pqr"]]).T * 2).tolist())


def test_other_objects_count_as_their_text_and_bytes_survive(engine):
    model = load(engine, "(string[N] x) => (string[N] y) { y = Identity(x) }")
    first = model.run({"x": np.array([np.nan, None, 7, b"\xff"], object)})["y"]
    assert first.tolist() == ["nan", "None", "7", "\udcff"]
    assert model.submit({"x": first}).result()["y"].tolist() == first.tolist()


def test_strings_outlive_the_trips_that_made_them(engine):
    model = load(
        engine,
        """(string[2, 3] x, string[3] start) => (string[3] all, string[2, 3] each) {
          all, each = Scan<num_scan_inputs = 1, body = step (string[3] sofar, string[3] row)
            => (string[3] next, string[3] seen) {
              next = StringConcat(sofar, row)  seen = Identity(row) }>(start, x) }""",
    )
    result = model.run({"x": WORDS, "start": [">"] * 3})
    assert (result["all"].tolist(), result["each"].tolist()) == (
        (">" + WORDS.sum(0)).tolist(),
        WORDS.tolist(),
    )


PIECES = """(string[2, 3] x, int64[2] sizes) => (seq(string[]) pieces, string[] back) {
    pieces = SplitToSequence<axis = 1>(x, sizes)  back = ConcatFromSequence<axis = -1>(pieces) }"""


def test_a_sequence_is_a_list(engine):
    model = load(engine, PIECES)
    result = model.run({"x": WORDS, "sizes": [2, 1]})
    assert [piece.tolist() for piece in result["pieces"]] == [WORDS[:, :2].tolist(), WORDS[:, 2:].tolist()]
    assert result["back"].tolist() == WORDS.tolist()
    assert [info.dtype.metadata["holds"] for info in model.outputs] == ["sequence<string>", "string"]


@pytest.mark.parametrize("disabled", [[], ["simplify"]])
def test_the_tensors_in_a_sequence_are_the_callers_own(engine, disabled):
    model = load(
        engine,
        """(float[2] x) => (seq(float[2]) y) <float[2] w = {1, 2}> {
          negated = Neg(x)  made = SequenceConstruct(w, x, negated, w)  y = Identity(made) }""",
        disabled_passes=disabled,
    )
    x = np.array([3, 4], "f4")
    first = model.run({"x": x})["y"]
    first[0][:] = first[1][:] = 0
    second = model.run({"x": x + x})["y"]
    assert np.array(first).tolist() == [[0, 0], [0, 0], [-3, -4], [1, 2]]
    assert np.array(second).tolist() == [[1, 2], [6, 8], [-6, -8], [1, 2]]


def test_items_of_other_sizes_keep_the_tuned_kernels(engine):
    model = load(
        engine,
        """(float[N, 64] a, float[M, 64] b, int64 at) => (float[K, 64] y) {
          both = SequenceConstruct(a, b)  one = SequenceAt(both, at)  y = Softmax(one) }""",
    )
    assert "softmax.rows" in str(model.explain())
    inputs = {"a": np.zeros((2, 64), "f4"), "b": np.zeros((5, 64), "f4")}
    for at, rows in [(0, 2), (-1, 5), (0, 2)]:
        np.testing.assert_array_equal(model.run(inputs | {"at": at})["y"], np.full((rows, 64), 1 / 64))
    with pytest.raises(actorflow.Error, match="position 2 is out of range"):
        model.run(inputs | {"at": 2})


def test_a_body_maps_over_a_sequence_with_what_it_captures(engine):
    model = load(
        engine,
        """(seq(float[N]) xs, float scale) => (seq(float[N]) ys) {
          ys = SequenceMap<body = each (float[N] x) => (float[N] y) { y = Mul(x, scale) }>(xs) }""",
    )
    for lengths in [(), (3, 0, 1)]:
        ys = model.run({"xs": [np.ones(n, "f4") for n in lengths], "scale": np.float32(2)})["ys"]
        assert [y.tolist() for y in ys] == [[2] * n for n in lengths]


def test_an_optional_is_its_value_or_none_and_may_be_left_out(engine):
    model = load(
        engine,
        """(optional(float[2]) x) => (optional(float[2]) same, float[2] y) {
          same = Identity(x)  has = OptionalHasElement(x)
          y = If<then_branch = yes () => (float[2] a) { a = OptionalGetElement(x) },
                 else_branch = no () => (float[2] b) { b = Constant<value_floats = [0.0, 0.0]>() }>(has) }""",
    )
    assert [value.tolist() for value in model.run({"x": np.ones(2, "f4")}).values()] == [[1, 1], [1, 1]]
    for result in (model.run({"x": None}), model.run({})):
        assert (result["same"], result["y"].tolist()) == (None, [0, 0])
    with pytest.raises(actorflow.Error, match=r"'x' must be float32\[2\]"):
        model.run({"x": np.ones(3, "f4")})
    with pytest.raises(actorflow.Error, match="no input 'typo'"):
        model.run({"typo": np.ones(2, "f4")})


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("map(string, double)", {"b": 0.1, "a": 2.0}),
        ("map(int64, string)", {}),
        ("seq(map(int64, float))", [{3: 1.0, 1: 2.0}, {1: 3.0, 3: 4.0}]),
        ("seq(map(string, float))", []),
    ],
)
def test_a_map_is_a_dict(engine, declared, value):
    assert (
        load(engine, f"({declared} x) => ({declared} y) {{ y = Identity(x) }}").run({"x": value})["y"]
        == value
    )


@pytest.mark.parametrize(
    ("declared", "op", "value", "message"),
    [
        ("seq(float[2])", "Identity", np.ones(2, "f4"), "must be a list of arrays"),
        ("seq(float[2])", "Identity", [np.ones(2)], r"cannot hold float64\[2\]"),
        ("seq(float[2])", "Relu", [], "it takes tensors, and no sequence<float32>"),
        ("seq(float[2])", "ConcatFromSequence<axis = 0>", [], "the sequence is empty"),
        ("seq(seq(float[2]))", "Identity", [], "type sequence<sequence<float32>> is not supported"),
        ("map(int64, float)", "Identity", {"a": 1.0}, "cannot have the key 'a'"),
        ("seq(map(int64, float))", "Identity", [{1: 1.0}, {2: 1.0}], "the same keys"),
        ("optional(float[2])", "OptionalGetElement", None, "is empty"),
        ("float[2]", "SequenceLength", np.ones(2, "f4"), "must be a sequence"),
        ("string[1]", "Neg", ["1"], "string"),
        ("string[1]", "BitCast<to = 7>", ["1"], "no bits"),
        ("complex64[1]", "Identity", None, "type complex64 is not supported"),
    ],
)
def test_misuse_is_an_error(engine, declared, op, value, message):
    with pytest.raises(actorflow.Error, match=message):
        load(engine, f"({declared} x) => (y) {{ y = {op}(x) }}").run({"x": value})


@pytest.mark.parametrize("values", [np.array([5, 6], "f4"), np.array(["five", "six"], object)])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6]])
def test_a_sparse_initializer_has_zeros_between_its_values(engine, values, indices):
    model = parse("() => (y) { y = Identity(w) }")
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    if indices == [1, 6]:
        with pytest.raises(actorflow.Error, match="'w': its index 6 is out of range"):
            engine.load(model.SerializeToString())
        return
    zero = values[0] * 0
    y = engine.load(model.SerializeToString()).run({})["y"]
    assert y.tolist() == [[zero, values[0], zero], [zero, zero, values[1]]]


def cast(engine, x, dtype, **attributes):
    graph, to = actorflow.GraphBuilder(), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph.output("y", graph.op("Cast", [graph.input("x", x.dtype, [None])], to=to, **attributes))
    return engine.load(graph).run({"x": x})["y"]


@pytest.mark.parametrize("name", [*SMALL_FLOATS, "float8_e8m0fnu"])
def test_every_small_float_widens_exactly(engine, name):
    x = np.arange(2 ** ml_dtypes.finfo(name).bits, dtype="u1").view(name)
    np.testing.assert_array_equal(cast(engine, x, "f4"), x.astype("f4"))


@pytest.mark.parametrize("name", SMALL_FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
def test_every_float16_narrows_as_in_ml_dtypes(engine, name, saturate):
    x = np.arange(2**16, dtype="u2").view("f2")
    x, largest = x[~np.isnan(x)], float(ml_dtypes.finfo(name).max)
    expected = (x.clip(-largest, largest) if saturate else x).astype(name)
    assert cast(engine, x, name, saturate=saturate).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, "int2", "uint2", "O"])
def test_constants_are_saved_as_onnx_reads_them(engine, dtype):
    x, graph = (
        np.array(["a", "é", ""] if dtype == "O" else [1, 0, 1, 1, 0]).astype(dtype),
        actorflow.GraphBuilder(),
    )
    graph.output("y", graph.op("Identity", [graph.constant(x)]))
    (saved,) = onnx.load_from_string(graph.to_onnx()).graph.initializer
    for y in (numpy_helper.to_array(saved), engine.load(graph.to_onnx()).run({})["y"]):
        assert (y.dtype, y.tolist()) == (x.dtype, x.tolist())


def test_containers_are_dumped_as_their_tensors_and_compared(engine, tmp_path):
    other = WORDS.copy()
    other[0, 2] = "épicée"
    for folder, x in [("a", WORDS), ("b", WORDS), ("c", other)]:
        dump = actorflow.DumpOptions(tmp_path / folder)
        model = load(engine, PIECES, dump=dump)
        model.run({"x": x, "sizes": [2, 1]})
        model.flush()
    assert actorflow.open_dump(tmp_path / "a")[0, 0, "pieces.1"].tolist() == WORDS[:, 2:].tolist()
    assert command("diff", tmp_path / "a", tmp_path / "b").returncode == 0
    assert command("diff", tmp_path / "a", tmp_path / "c").returncode == 1


def test_the_command_reads_and_writes_strings_and_containers(tmp_path):
    onnx.save(parse(PIECES), tmp_path / "model.onnx")
    arguments = ["run", tmp_path / "model.onnx"]
    for name, array in [("x", np.asfortranarray(WORDS.astype(str))), ("sizes", [2, 1])]:
        np.save(tmp_path / f"{name}.npy", array)
        arguments += ["--input", f"{name}={tmp_path / name}.npy"]
    assert '"ash" "" "épicéa"' in command(*arguments).stdout
    assert command(*arguments, "--output", tmp_path / "out").returncode == 0
    assert np.load(tmp_path / "out/pieces.0.npy").tolist() == WORDS[:, :2].tolist()
    assert np.load(tmp_path / "out/back.npy").tolist() == WORDS.tolist()
