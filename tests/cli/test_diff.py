import json

import numpy as np
import pytest
from dump_harness import call, cnn, configure, deep, node, records, save, tensors

ITERATION = "rank_0/net/0/0"


@pytest.fixture
def dump(tmp_path):
    def make(name, *flags, **changes):
        call("run", cnn(tmp_path / "net.onnx", **changes), "--dump-dir", tmp_path / name, *flags)
        return tmp_path / name

    return make


def diff(a, b, *flags, status):
    return json.loads(call("diff", a, b, "--json", *flags, status=status).stdout)


def first_of(a, b):
    first = diff(a, b, status=1)["first"]
    return first["node"], first["tensor"], first["kind"]


def nudge(weights):
    weights["w1"][3, 2, 1, 1] += 0.01


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--precision=fp16"],
        ["--precision=bf16"],
        ["--disable-pass=propose-fusions"],
        ["--target=cube"],
        ["--dump-interior", "--dump-inputs"],
        ["--dump-data=statistic"],
    ],
    ids=" ".join,
)
def test_plans_agree_and_a_fault_is_found_across_them(dump, flags):
    other = dump("other", *flags)
    report = diff(dump("plain"), other, status=0)
    assert report["first"] is None
    assert report["compared"] >= 7
    assert first_of(dump("scaled", change=lambda weights: weights.update(w1=weights["w1"] * 2)), other) == (
        "conv1",
        "w1",
        "constant",
    )
    assert first_of(other, dump("sloped", slope=0.9)) == ("conv1", "a1", "output")


def test_one_changed_weight_is_named_with_its_consumer(dump):
    assert first_of(dump("a"), dump("b", change=nudge)) == ("conv1", "w1", "constant")
    summary = dump("summary", "--dump-data=statistic", change=nudge)
    assert first_of(summary, dump("whole")) == ("conv1", "w1", "constant")
    assert first_of(dump("c", "--dump-no-constants"), dump("d", change=nudge)) == ("conv1", "a1", "output")


def test_interior_tensors_tell_a_fused_nodes_members_apart(dump):
    assert first_of(dump("a", "--dump-interior"), dump("b", "--dump-interior", slope=0.9)) == (
        "act1",
        "a1",
        "output",
    )


def test_error_that_gathers_gradually_is_rounding_and_a_jump_is_not(tmp_path):
    for side, errors in {"exact": [0, 0, 0], "drifting": [0.9, 1.7, 3], "jumping": [0.9, 1.7, 4]}.items():
        (tmp_path / side).mkdir()
        for index, error in enumerate(errors):
            np.save(tmp_path / side / f"t{index}", np.full(4, 1 + error * 1e-4, "f"))
    assert diff(tmp_path / "exact", tmp_path / "drifting", status=0)["compared"] == 3
    assert first_of(tmp_path / "exact", tmp_path / "jumping")[1] == "t2"
    assert diff(tmp_path / "exact", tmp_path / "drifting", "--tolerance=1e-4", status=1)["differing"] == 2


@pytest.fixture
def dump_deep(tmp_path):
    def make(name, style="float", damage=None):
        np.save(
            tmp_path / "x.npy",
            np.random.default_rng(1).normal(size=(8, 32)).astype("e").astype("e" if style == "half" else "f"),
        )
        model = deep(tmp_path / f"{name}.onnx", style, damage)
        call("run", model, "--input", f"x={tmp_path / 'x.npy'}", "--dump-dir", tmp_path / name)
        return tmp_path / name

    return make


@pytest.mark.parametrize("style", ["float", "half", "qdq"])
def test_the_damaged_node_adds_the_most_error(dump_deep, style):
    good = dump_deep("good")
    assert diff(good, dump_deep("healthy", style), status=0)["first"] is None
    for layer, kind, name in [(0, "weight", "fc/MatMul"), (3, "weight", "fc/MatMul"), (4, "operator", "Add")]:
        bad = dump_deep(f"bad{layer}", style, (layer, kind))
        for sides in [(good, bad), (bad, good)]:
            report = diff(*sides, status=1)
            worst, *others = report["worst"]
            assert f"/layers.{layer}/{name}" in [worst["node"], *worst["members"]]
            assert worst["module"].startswith(f"layers.{layer}") and worst["is_measured"]
            assert all(row["added_error"] < worst["added_error"] / 3 for row in others)
            assert report["largest_error"] >= report["outputs"]["a5"] > 0.3


def test_a_file_that_has_changed_is_not_replayed(tmp_path, dump_deep):
    good, bad = dump_deep("good"), dump_deep("bad", damage=(2, "weight"))
    (tmp_path / "good.onnx").rename(tmp_path / "moved.onnx")
    deep(tmp_path / "bad.onnx", damage=(4, "weight"))
    report = diff(good, bad, status=1)
    assert "estimates" in report["notes"][0]
    assert (report["worst"][0]["module"][:8], report["worst"][0]["is_measured"]) == ("layers.2", False)
    assert diff(good, bad, "--model", tmp_path / "moved.onnx", status=1)["worst"][0]["is_measured"]
    assert "does not give" in call("diff", good, bad, "--model", tmp_path / "bad.onnx", status=2).stderr
    assert "holds a model" in call("diff", good, bad, "--html", tmp_path / "moved.onnx", status=2).stderr


def test_json_has_every_row(tmp_path):
    for side in range(2):
        (tmp_path / str(side)).mkdir()
        for index in range(30):
            np.save(tmp_path / str(side) / f"t{index}", np.full(4, 1 + side, "f"))
    report = diff(tmp_path / "0", tmp_path / "1", status=1)
    assert (len(report["differences"]), report["largest_error"]) == (30, 0.5)


@pytest.mark.parametrize(("masked", "status"), [(-1e4, 0), (-65504, 0), (-np.inf, 0), (0, 1), (-100, 1)])
def test_a_mask_is_a_mask_however_it_is_written(tmp_path, masked, status):
    for side, low in {"wide": np.finfo("f").min, "narrow": np.float16(masked)}.items():
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "scores", np.array([1, 2, low], type(low)))
    diff(tmp_path / "wide", tmp_path / "narrow", status=status)
    # Nor does it hide the scores beside it.
    np.save(tmp_path / "narrow" / "scores", np.array([1, 3, np.finfo("f").min], "f"))
    diff(tmp_path / "wide", tmp_path / "narrow", status=1)


def test_minus_infinity_is_a_mask_where_a_converter_clamped_it_and_not_where_it_overflowed(tmp_path):
    for side, low in {"infinite": -np.inf, "clamped": -65504, "large": -66000}.items():
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "scores", np.array([1, low], "f"))
    diff(tmp_path / "infinite", tmp_path / "clamped", status=0)
    diff(tmp_path / "infinite", tmp_path / "large", status=1)


def test_a_fused_file_is_lined_up_with_its_source(tmp_path):
    weights = {"g": np.linspace(1, 2, 8, dtype="f"), "w": np.eye(8, dtype="f")}
    dense, inputs = node("MatMul", ["normal", "w"], "y"), {"x": ("f", [1, 2, 8])}
    plain = [node("Add", ["x", "x"], "sum"), node("LayerNormalization", ["sum", "g"], "normal"), dense]
    fused = [
        node(
            "SkipLayerNormalization", ["x", "x", "g"], "normal", "fused", domain="com.microsoft", epsilon=50.0
        ),
        dense,
    ]
    for name, nodes in {"plain": plain, "fused": fused}.items():
        call(
            "run",
            save(tmp_path / f"{name}.onnx", nodes, inputs, ["y"], weights),
            "--dump-dir",
            tmp_path / name,
        )
    worst = diff(tmp_path / "plain", tmp_path / "fused", status=1)["worst"][0]
    assert "fused" in worst["members"] and "y_node" not in worst["members"]


def test_an_overflow_is_printed_under_a_name_that_can_be_pinned(tmp_path):
    nodes = [
        node("FusedMatMul", ["x", "w"], "big", "dense", domain="com.microsoft", alpha=1e-3),
        node("Tanh", ["big"], "y"),
    ]
    model = save(
        tmp_path / "net.onnx", nodes, {"x": ("f", [4, 64])}, ["y"], {"w": np.full((64, 4), 6e4, "f")}
    )
    flags = (
        "run",
        model,
        "--precision=fp16",
        "--target=cube",
        "--disable-pass=propose-fusions",
        "--dump-overflow",
        "--dump-dir",
    )
    assert "try --fix-precision 'dense=float32'" in call(*flags, tmp_path / "first").stderr
    assert "arises" not in call(*flags, tmp_path / "pinned", "--fix-precision", "dense=float32").stderr


def test_a_dump_takes_a_module(tmp_path):
    call("run", deep(tmp_path / "net.onnx"), "--dump-dir", tmp_path / "dump", "--dump-node", "layers.[12].fc")
    assert {record["module"] for record in records(tmp_path / "dump" / ITERATION)} == {
        "layers.1.fc",
        "layers.2.fc",
    }


def test_a_model_input_is_named_with_its_consumer(dump):
    assert first_of(dump("a"), dump("b", "--seed=1")) == ("conv0", "x", "model input")


def test_stored_forms_and_samples_are_compared_by_their_logical_elements(tmp_path, dump):
    stored = dump("stored", "--target=cube", "--dump", configure(tmp_path, {"trans_flag": False}))
    assert list(stored.rglob("*.NC1HWC0.*"))
    assert diff(stored, dump("plain"), status=0)["compared"] >= 7
    assert (
        diff(dump("few", "--dump", configure(tmp_path, {"sample_mode": 1})), stored, status=0)["compared"]
        >= 7
    )


def test_what_only_one_side_has_is_reported(dump):
    report = diff(dump("a", "--iterations=2"), dump("b", "--dump-interior"), status=0)
    assert report["only_in_b"] == ["c0", "c1", "c2"]
    assert "only A has 1 iteration" in report["notes"][0]


@pytest.mark.parametrize(
    ("spoil", "reason"), [(lambda x: x * 1.01, "values"), (lambda x: x * np.nan, "NaN"), (np.ravel, "shapes")]
)
def test_a_folder_from_another_tool(tmp_path, dump, spoil, reason):
    ours, theirs = dump("ours"), tmp_path / "theirs"
    theirs.mkdir()
    found = tensors(ours / ITERATION)
    for name in ("a0", "a1", "a2"):
        np.save(theirs / name, found[name].astype("d"))
    assert diff(ours, theirs, status=0)["compared"] == 3
    np.save(theirs / "a1", spoil(found["a1"]))
    first = diff(theirs, ours, status=1)["first"]
    assert (first["rank"], first["iteration"], first["node"], first["tensor"]) == (0, 0, "conv1", "a1")
    assert reason in first["reason"]
    assert "node 'conv1'" in call("diff", ours, theirs, status=1).stdout


def test_dumps_with_nothing_in_common_are_an_error(tmp_path, dump):
    model = save(tmp_path / "other.onnx", [node("Neg", ["x"], "y")], {"x": ("f", [1, 3, 8, 8])}, ["y"])
    call("run", model, "--dump-dir", tmp_path / "other")
    ours = dump("ours")
    assert "in common" in call("diff", ours, tmp_path / "other", status=2).stderr
    assert (
        "in common"
        in call("diff", ours, dump("late", "--iterations=2", "--dump-iterations=1"), status=2).stderr
    )
    assert "not a directory" in call("diff", ours, tmp_path / "missing", status=2).stderr
    manifest = ours / ITERATION / "manifest.json"
    manifest.unlink()
    manifest.write_text('{"version": 99}')
    assert "version 99" in call("diff", ours, ours, status=2).stderr
