"""What `actorflow train` computes, on one rank and on many."""

import json

import numpy as np
import onnx
import onnx.reference
import pytest
from dump_harness import call
from numpy.testing import assert_allclose, assert_array_equal
from training_harness import Network, cnn, cross_entropy, gpt, job_of, mlp, weights_in


def test_sgd_follows_the_gradient_through_an_uneven_epoch(tmp_path):
    job = mlp(tmp_path, samples=29)
    report = job.train("--no-shuffle", "--output", tmp_path / "out", optimizer="sgd", lr=0.1)
    weights, data, losses = weights_in(job.model), job.arrays(), []
    for first in (0, 12, 24, 0):
        x, labels = data["x"][first : first + 12], data["labels"][first : first + 12]
        hidden = np.maximum(x @ weights["hidden.weight"] + weights["hidden.bias"], 0)
        loss, slope = cross_entropy(hidden @ weights["out.weight"] + weights["out.bias"], labels)
        inner = slope @ weights["out.weight"].T * (hidden > 0)
        gradients = {"out.weight": hidden.T @ slope, "out.bias": slope.sum(0)}
        gradients |= {"hidden.weight": x.T @ inner, "hidden.bias": inner.sum(0)}
        weights = {name: weights[name] - 0.1 * gradients[name] for name in weights}
        losses.append(loss)
    assert_allclose(report["losses"], losses, rtol=1e-5)
    assert report["step_ms"] > 0 and (report["global_step"], report["epoch"]) == (4, 1)
    for name, trained in weights_in(tmp_path / "out/model.onnx").items():
        assert_allclose(trained, weights[name], atol=1e-6)


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("model", [mlp, gpt])
def test_losses_agree_on_any_number_of_ranks(tmp_path, model, dropout):
    job = model(tmp_path, dropout, samples=26)  # The last batch has 2 samples, and so leaves ranks with none.
    alone = job.train(steps=6)["losses"]
    for layout in ("--ranks=2",), ("--ranks=3",), ("--ranks=8",), ("--ranks=2", "--micro-batch=4"):
        assert_allclose(job.train(*layout, steps=6)["losses"], alone, rtol=1e-5)


def test_the_digest_follows_the_seed_and_not_the_threads(tmp_path):
    job = gpt(tmp_path, dropout=0.2)
    digests = [
        job.train("--ranks=4", flag)["weights_digest"] for flag in ("--threads=1", "--threads=5", "--seed=1")
    ]
    assert digests[0] == digests[1] != digests[2]


def test_each_sample_and_step_has_its_own_dropout_mask(tmp_path):
    job = mlp(tmp_path, dropout=0.5)
    same = job.with_data(x=np.ones((12, 8), "f4"), labels=np.zeros(12, int))
    same.train("--ranks=2", "--dump-dir", tmp_path / "dump", "--dump-node=Dropout", steps=2, lr=0)
    dumped = [np.load(file) for file in (tmp_path / "dump").glob("rank_[01]/**/Dropout.*output.0.*.npy")]
    assert len(dumped) == 4 and len({array.tobytes() for array in dumped}) == 4


def test_256_ranks_train_in_one_process(tmp_path):
    job = mlp(tmp_path, samples=300)
    assert_allclose(job.train("--ranks=256", batch=300)["losses"], job.train(batch=300)["losses"], rtol=1e-5)


def test_tied_weights_get_both_gradients(tmp_path):
    net = Network()
    table = net.weight("table", 5, 3)
    rows = net.op("Gather", table, net.graph.input("ids", "int64", [None]))
    ids, labels = np.array([0, 1, 1, 4]), np.array([2, 2, 0, 3])
    job = job_of(
        net, net.op("MatMul", rows, net.op("Transpose", table)), tmp_path, "tied", ids=ids, labels=labels
    )
    job.train("--ranks=2", "--output", tmp_path, steps=1, optimizer="sgd", lr=1)
    before = weights_in(job.model)["table"]
    _, slope = cross_entropy(before[ids] @ before.T, labels)
    gradient = slope.T @ before[ids]
    np.add.at(gradient, ids, slope @ before)
    assert_allclose(weights_in(tmp_path / "model.onnx")["table"], before - gradient, atol=1e-6)


def test_unused_and_frozen_parameters_escape_weight_decay(tmp_path):
    net = Network()
    hidden = net.linear(net.graph.input("x", "float32", [None, 8]), "frozen", 8, 8)
    net.graph.output("first", net.linear(hidden, "used", 8, 4))
    job = job_of(net, net.linear(hidden, "unused", 8, 2), tmp_path, "heads", **mlp(tmp_path).arrays())
    job.train("--ranks=2", "--weight-decay=0.5", "--freeze=frozen.*", "--output", tmp_path)
    after = weights_in(tmp_path / "model.onnx")
    moved = {
        name for name, before in weights_in(job.model).items() if not np.array_equal(before, after[name])
    }
    assert moved == {"used.weight", "used.bias"}


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize(
    "layout", [(), ("--ranks=3",), ("--ranks=2", "--micro-batch=4", "--batch-norm=sync")]
)
def test_running_means_move_once_a_step_toward_the_mean_of_all_samples(tmp_path, layout, opset):
    job = cnn(tmp_path, opset)
    job.train(*layout, "--no-shuffle", "--eval-data", job.data, "--output", tmp_path, steps=1, batch=14)
    mean = weights_in(job.model)["conv.weight"][:, :, 0, 0] @ job.arrays()["x"][:14].mean((0, 2, 3))
    assert_allclose(weights_in(tmp_path / "model.onnx")["mean"], 0.1 * mean, atol=1e-6)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_batch_normalisation_is_switched_on_unless_it_is_frozen(tmp_path):
    job = cnn(tmp_path)
    assert "switched to training mode" in call(*job.arguments()).stderr
    assert_allclose(job.train("--ranks=3", "--batch-norm=sync")["losses"], job.train()["losses"], rtol=1e-5)
    job.train("--batch-norm=frozen", "--output", tmp_path)
    assert_array_equal(weights_in(tmp_path / "model.onnx")["variance"], np.ones(3))


def test_evaluation_scores_the_exported_model_which_has_no_dropout(tmp_path):
    job = gpt(tmp_path, dropout=0.3)
    report = job.train("--ranks=2", "--eval-data", job.data, "--output", tmp_path, steps=60)
    exported, data = onnx.load(tmp_path / "model.onnx"), job.arrays()
    onnx.checker.check_model(exported, full_check=True)
    assert "Dropout" not in {node.op_type for node in exported.graph.node}
    (logits,) = onnx.reference.ReferenceEvaluator(exported).run(None, {"ids": data["ids"]})
    accuracy = (logits.argmax(-1) == data["labels"])[data["labels"] >= 0].mean()
    expected = {"loss": cross_entropy(logits, data["labels"])[0], "accuracy": accuracy, "samples": 40}
    assert report["evaluation"] == pytest.approx(expected, rel=1e-4) and accuracy > 0.3


def test_the_schedule_ends_with_the_last_epoch(tmp_path):
    job = mlp(tmp_path, samples=24)
    flags = "--batch=12", "--epochs=3", "--lr=1e-2", "--warmup-steps=2", "--schedule=cosine", "--clip-norm=1"
    ended = call("train", job.model, "--data", job.data, *flags, "--json")
    report = json.loads(ended.stdout)
    cosine = (1 + np.cos(np.pi * np.arange(4) / 4)) / 2
    assert_allclose(report["learning_rates"], 1e-2 * np.array([0.5, 1, *cosine]))
    assert len(report["gradient_norms"]) == 6 and "step 6/6  loss" in ended.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ranks=3", "--kill-rank=1@2"], "rank 1"),
        (["--ranks=3", "--corrupt-gradient=2@1", "--check-replicas"], "differ after step 1"),
        (["--ranks=2", "--kill-rank=2@1"], "there are 2 ranks"),
        (["--slow-rank=soon"], "RANK:SECONDS"),
        (["--ranks=3", "--tensor=2"], "nearest layouts"),
        (["--checkpoint-every=2"], "output folder"),
        (["--freeze=nothing*"], "matches none"),
        (["--freeze=*"], "every parameter is frozen"),
        (["--batch-norm=off"], "per-rank, sync"),
        (["--epochs=-1"], "negative"),
    ],
)
def test_faults_and_bad_flags_are_named(tmp_path, flags, cause):
    assert cause in mlp(tmp_path).error(*flags)


def test_a_slow_rank_changes_the_time_alone(tmp_path):
    job = mlp(tmp_path)
    slow = job.train("--ranks=2", "--slow-rank=1:0.05")
    assert slow["step_ms"] >= 50 and slow["weights_digest"] == job.train("--ranks=2")["weights_digest"]


def test_explain_shows_a_training_plan(tmp_path):
    plan = json.loads(
        call("explain", mlp(tmp_path).model, "--loss=cross-entropy", "--ranks=2", "--json").stdout
    )
    assert {"Parameter", "AllReduce"} <= {node["op"] for node in plan["nodes"]}
