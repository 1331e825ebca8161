"""The losses, schedules and groups of parameters of today's recipes, against their formulas."""

import csv

import numpy as np
import pytest
from training_harness import Network, gpt, job_of, mlp, weights_in

import actorflow


@pytest.mark.parametrize(
    ("schedule", "left"), [("linear", [1, 0.75, 0.5, 0.25, 0, 0]), ("cosine", [1, 0.8536, 0.5, 0.1464, 0, 0])]
)
def test_a_schedule_ends_at_its_floor(tmp_path, schedule, left):
    flags = "--schedule", schedule, "--min-lr", 0.002, "--warmup-steps", 2, "--total-steps", 6
    rates = mlp(tmp_path).train(*flags, steps=8)["learning_rates"]
    assert rates == pytest.approx([0.005, 0.01, *(0.002 + 0.008 * share for share in left)], rel=1e-3)


@pytest.mark.parametrize("layout", ["", "--ranks 3 --fsdp"])
def test_groups_of_parameters_have_their_own_decay_and_rate(tmp_path, layout):
    job = mlp(tmp_path)
    start = weights_in(job.model)

    def moves(name, *flags):
        job.train("--output", tmp_path / name, *layout.split(), *flags, steps=1, optimizer="sgd", lr=0.1)
        return {key: one - start[key] for key, one in weights_in(tmp_path / name / "model.onnx").items()}

    plain = moves("plain")
    flags = "--weight-decay=0.5", "--no-decay=*.bias", "--lr-scale=out.*=3", "--lr-scale=out.bias=0.5"
    scales = {"hidden.weight": 1, "hidden.bias": 1, "out.weight": 3, "out.bias": 1.5}
    for name, move in moves("grouped", *flags).items():
        decay = 0 if name.endswith("bias") else 0.1 * 0.5 * start[name]
        np.testing.assert_allclose(move, scales[name] * (plain[name] - decay), atol=1e-6)


def test_a_rate_at_each_step_takes_the_place_of_the_schedule(tmp_path):
    job = mlp(tmp_path)
    scheduled = actorflow.Trainer(job.model, lr=0.1, warmup_steps=3, verbose=False)
    steered = actorflow.Trainer(job.model, lr=5, verbose=False)
    for _ in range(3):
        report = scheduled.step(job.arrays())
        assert steered.step(job.arrays(), lr=report.learning_rate) == report
    with pytest.raises(actorflow.Error, match="learning rate must be"):
        steered.step(job.arrays(), lr=float("nan"))
    assert steered.weights_digest() == scheduled.weights_digest()


def test_the_csv_has_each_step_once_with_its_evaluation(tmp_path):
    job, out, log = mlp(tmp_path), tmp_path / "out", tmp_path / "steps.csv"
    flags = "--csv", log, "--eval-data", job.data, "--eval-every", 2
    first = job.train(*flags, "--output", out, steps=2)
    job.train(*flags, "--resume", out, steps=5)  # As if it had died before its next checkpoint.
    second = job.train(*flags, "--resume", out, steps=4)
    rows = list(csv.DictReader(log.read_text().splitlines()))
    assert [(int(row["step"]), float(row["loss"])) for row in rows] == [
        *enumerate(first["losses"] + second["losses"])
    ]
    assert [row["eval_loss"] for row in rows[::2]] == ["", ""]
    assert [float(row["eval_loss"]) for row in rows[1::2]] == [
        part["evaluation"]["loss"] for part in (first, second)
    ]
    assert second["evaluations"] == [second["evaluation"] | {"step": 4}]
    result = actorflow.Trainer(job.model, lr=0.01, verbose=False).fit(
        job.data, batch=12, steps=4, eval_data=job.arrays(), eval_every=4
    )
    assert result.evaluations == {4: actorflow.Evaluation(**second["evaluation"])}
    assert "input" in job.error("--csv", job.data)


def test_the_last_checkpoints_are_kept_and_no_others_are_removed(tmp_path):
    job, out = mlp(tmp_path), tmp_path / "out"
    job.train("--output", out, steps=1)
    (out / "checkpoint-0.npz").write_text("Not a checkpoint.")
    flags = "--output", out, "--resume", out, "--checkpoint-every", 2, "--keep-checkpoints", 3
    job.train(*flags, steps=5)
    last = job.train(*flags, steps=8)
    assert {path.stem for path in out.glob("checkpoint-*")} == {f"checkpoint-{n}" for n in (0, 5, 6, 8)}
    again = job.train("--resume", out / "checkpoint-5.npz", steps=8)
    assert (again["losses"], again["weights_digest"]) == (last["losses"], last["weights_digest"])


def logits_of(job):
    arrays = job.arrays()
    labels = arrays.pop("labels")
    return actorflow.Engine().load(job.model).run(arrays)["logits"].astype("f8"), labels


@pytest.mark.parametrize("layout", ["", "--ranks 4 --tensor 2 --micro-batch 7"])
def test_label_smoothing_spreads_over_the_classes(tmp_path, layout):
    job = gpt(tmp_path)
    logits, labels = logits_of(job)
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    targets = 0.8 * np.eye(logits.shape[-1])[labels.clip(0)] + 0.2 / logits.shape[-1]
    losses = job.train("--label-smoothing", 0.2, *layout.split(), batch=len(labels), steps=1)["losses"]
    assert losses == pytest.approx([-(targets * logs).sum(-1)[labels >= 0].mean()], rel=1e-5)


def test_binary_cross_entropy_holds_at_logits_of_any_size(tmp_path):
    net = Network()
    x = np.array([[0, 0], [1e4, -1e4], [30, 2], [-1, 0.5]], "f4")
    labels = np.array([[1, 0], [1, 1], [1, 0.25], [0, 0]], "f4")
    logits = net.op("MatMul", net.graph.input("x", "float32", [None, 2]), net.weight("w", 2, 2))
    job = job_of(net, logits, tmp_path, "linear", x=x, labels=labels)
    start = weights_in(job.model)["w"].astype("f8")
    flags = "--loss=bce", "--ranks=3", "--output", tmp_path / "out"
    losses = job.train(*flags, batch=4, steps=1, optimizer="sgd", lr=1e-3)["losses"]
    assert losses == pytest.approx([(np.logaddexp(0, x @ start) - labels * (x @ start)).mean()], rel=1e-5)
    slopes = (1 + np.tanh(x @ start / 2)) / 2 - labels
    trained = weights_in(tmp_path / "out" / "model.onnx")["w"]
    np.testing.assert_allclose(trained, start - 1e-3 * x.T @ slopes / labels.size, rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--no-decay=*.bais", "'*.bais' matches none"),
        ("--lr-scale=head.*=2", "'head.*' matches none"),
        ("--lr-scale=out.*=-1", "cannot be scaled by -1"),
        ("--lr-scale=out.*=much", "needs a number"),
        ("--min-lr=0.001", "needs a cosine or a linear"),
        ("--schedule=linear --min-lr=1", "above the learning rate"),
        ("--loss=mse --label-smoothing=0.1", "is for the loss 'cross-entropy'"),
        ("--layers=blocks.*", "matches none of the model's modules"),
        ("--eval-every=2", "needs held-out data"),
        ("--keep-checkpoints=2", "need an output folder"),
    ],
)
def test_a_recipe_that_makes_no_sense_is_refused(tmp_path, flags, message):
    assert message in mlp(tmp_path).error(*flags.split())
