"""Models and data as people have them."""

import json

import numpy as np
import onnx
import pytest
from dump_harness import call
from training_harness import TOKENS, WIDTH, Job, Network, gpt, job_of, mlp, weights_in

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"


def with_metadata(job, **entries):
    model = onnx.load(job.model)
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, job.model)
    return job


def test_data_trains_the_same_however_it_was_saved(tmp_path):
    job = mlp(tmp_path)
    x, labels = job.arrays().values()
    digest = job.train()["weights_digest"]
    for other in (
        job.with_data("a.npz", np.savez_compressed, x=x.astype("f8"), labels=labels.astype("i4")),
        job.with_data("b.npz", x=np.asfortranarray(x), labels=labels.astype("u1")[:, None], names=["a", "b"]),
        job.with_data("c.npz", x=x.astype(">f4"), labels=labels.astype("f4")),
    ):
        assert other.train()["weights_digest"] == digest
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", labels)
    apart = Job(job.model, f"x={tmp_path}/x.npy")
    assert apart.train("--data", f"labels={tmp_path}/y.npy")["weights_digest"] == digest


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.ones((4, 8)), "y": np.ones(4)}, "no array 'labels'"),
        ({"x": np.ones((4, 8)), "labels": np.ones(5)}, "has 4 samples"),
        ({"x": np.ones((0, 8)), "labels": np.ones(0)}, "no samples"),
        ({"x": np.ones((4, 7)), "labels": np.ones(4)}, "shape [7], but the model needs [8]"),
        ({"x": np.ones((4, 8)), "labels": np.eye(4)}, "'labels' has the shape [4]"),
        ({"x": np.ones((4, 8)), "labels": np.full(4, 0.5)}, "holds 0.5"),
        ({"x": np.ones((4, 8)), "labels": np.full(4, 4)}, "label 4"),
        ({"x": np.full((4, 8), 1e300), "labels": np.ones(4)}, "holds 1e+300"),
        ({"x": np.ones((4, 8)), "labels": np.array(list("abcd"))}, "not a number"),
    ],
)
def test_bad_data_is_named(tmp_path, arrays, cause):
    assert cause in mlp(tmp_path).with_data(**arrays).error()


def test_a_broken_archive_is_named(tmp_path):
    job = mlp(tmp_path)
    job.data.write_bytes(job.data.read_bytes()[:500])
    assert "truncated" in job.error()


def test_each_epoch_has_its_own_order_of_all_samples(tmp_path):
    job = mlp(tmp_path, samples=7)
    stored = job.train("--no-shuffle", batch=1, steps=7, lr=0)["losses"]
    shuffled = job.train(batch=1, steps=14, lr=0)["losses"]
    assert sorted(shuffled[:7]) == sorted(shuffled[7:]) == sorted(stored)
    assert stored != shuffled[:7] != shuffled[7:]


def test_flat_targets_fit_a_regression_with_one_column(tmp_path):
    net = Network()
    x = net.random.normal(size=(12, 3))
    output = net.linear(net.graph.input("x", "float32", [None, 3]), "line", 3, 1)
    job = job_of(net, output, tmp_path, "line", x=x, labels=x @ [1, 2, 3] + 4)
    assert job.train("--loss=mse", optimizer="sgd", lr=0.2, steps=150)["losses"][-1] < 1e-6


def test_constants_are_never_trained(tmp_path):
    net = Network()
    angles = np.arange(TOKENS)[:, None] / 100 ** (np.arange(WIDTH) // 2 / WIDTH)
    x = net.op("Mul", net.graph.input("x", "float32", [None, TOKENS, WIDTH]), net.weight("unit", WIDTH))
    x = net.op("Add", net.linear(x, "in", WIDTH, WIDTH), np.float32(1e-5))
    x = net.op("Add", x, np.where(np.arange(WIDTH) % 2, np.cos(angles), np.sin(angles)).astype("f4"))
    x = net.op("Mul", net.op("Mul", x, np.tri(TOKENS, WIDTH, dtype="f4")), net.weight("g", WIDTH, mean=1))
    data = {"x": np.ones((4, TOKENS, WIDTH)), "labels": np.ones((4, TOKENS))}
    job = job_of(net, x, tmp_path, "constants", **data)
    assert sorted(job.train()["trained"]) == ["g", "in.bias", "in.weight"]
    assert "  in.weight  float32[16, 16]\n" in call(*job.arguments()).stderr
    assert sorted(job.train("--train-only=in.b*", "--train-only=unit")["trained"]) == ["in.bias", "unit"]


def test_a_transformer_trains_all_but_its_mask_and_its_scale(tmp_path):
    job = gpt(tmp_path, dropout=0.1)
    assert set(job.train()["trained"]) == {name for name in weights_in(job.model) if "constant" not in name}


def test_a_list_in_the_file_is_followed_and_an_export_keeps_it(tmp_path):
    job = with_metadata(mlp(tmp_path), **{"actorflow.parameters": json.dumps(["out.bias"])})
    assert job.train("--output", tmp_path)["trained"] == ["out.bias"]
    assert Job(tmp_path / "model.onnx", job.data).train()["trained"] == ["out.bias"]
    assert "no such float initializer" in with_metadata(job, **{"actorflow.parameters": '["gone"]'}).error()


def merged_norms(net, x):
    scale = net.graph.constant(np.ones(8, "f4"), "norm.weight")
    return net.op("LayerNormalization", net.linear(net.op("LayerNormalization", x, scale), "a", 8, 8), scale)


def stand_in(net, x):
    weight = net.weight("a.weight", 8, 8)
    return net.op("MatMul", net.op("MatMul", x, weight), net.op("Identity", weight, name="Identity_3"))


def untied(net, x):
    weight = net.random.normal(size=(8, 5)).astype("f4")
    x = net.op("MatMul", x, net.graph.constant(weight, "a.weight"))
    return net.op("MatMul", x, net.graph.constant(weight.T, "onnx::MatMul_7"))


def folded(net, x):
    return net.op(
        "Flatten", net.op("Conv", net.op("Reshape", x, [0, 2, 4]), net.weight("onnx::Conv_5", 2, 2, 1))
    )


@pytest.mark.parametrize(
    ("layers", "sign"),
    [(merged_norms, "merged"), (stand_in, "merged"), (untied, "twice"), (folded, "folded")],
)
def test_what_an_exporter_changed_needs_a_flag(tmp_path, layers, sign):
    net = Network()
    output = layers(net, net.graph.input("x", "float32", [None, 8]))
    job = job_of(net, output, tmp_path, "changed", **mlp(tmp_path).arrays())
    error = job.error()
    assert sign in error and "from_torch" in error and "--as-is" in error
    assert len(job.train("--as-is")["losses"]) == 4


def test_the_exporters_own_list_tells_buffers_and_folded_norms(tmp_path):
    lines = "p: PARAMETER target='hidden.weight'\nb: BUFFER target='out.weight'\n"
    assert with_metadata(mlp(tmp_path), **{SIGNATURE: lines}).train()["trained"] == ["hidden.weight"]
    lines += "b: BUFFER target='norm.running_mean'"
    assert "batch normalisation was folded" in with_metadata(mlp(tmp_path), **{SIGNATURE: lines}).error()


def test_a_fixed_batch_is_opened_where_nothing_depends_on_it(tmp_path):
    assert mlp(tmp_path, batch=1).train("--ranks=2")["losses"] == mlp(tmp_path).train("--ranks=2")["losses"]


def test_a_batch_that_is_built_in_trains_at_exactly_that_size(tmp_path):
    net, free = Network(), mlp(tmp_path)
    x = net.op("Reshape", net.graph.input("x", "float32", [3, 8]), [3, -1])
    logits = net.linear(net.op("Relu", net.linear(x, "hidden", 8, 16)), "out", 16, 4)
    job = job_of(net, logits, tmp_path, "fixed", **free.arrays())
    assert "--micro-batch 3" in job.error("--ranks=2")
    assert "--drop-last" in job.error("--micro-batch=3", steps=5)
    flags = "--ranks=2", "--micro-batch=3", "--drop-last", "--eval-data", job.data
    fixed, expected = job.train(*flags, steps=6), free.train(*flags, steps=6)
    assert fixed["losses"] == pytest.approx(expected["losses"], rel=1e-5)
    assert fixed["evaluation"] == pytest.approx(expected["evaluation"], rel=1e-5)


def test_pytorchs_sequence_of_chunks_is_read_as_a_split(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        g (float[n, 8] x) => (float[n, 2] y) {
          size = Constant<value_int = 3>()  last = Constant<value_int = -1>()
          pieces = SplitToSequence<axis = -1, keepdims = 1>(x, size)  y = SequenceAt(pieces, last) }""")
    onnx.save(model, tmp_path / "chunks.onnx")
    np.save(tmp_path / "x.npy", np.arange(8, dtype="f4")[None])
    call("run", tmp_path / "chunks.onnx", "--input", f"x={tmp_path}/x.npy", "--output", tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [[6, 7]]
