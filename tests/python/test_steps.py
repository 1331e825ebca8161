"""What a training step does to the weights when it clips, overflows or fails."""

import numpy as np
import pytest

import actorflow


@pytest.fixture
def new(engine):
    def trainer(**options):
        graph, random = actorflow.GraphBuilder(), np.random.default_rng(0)
        x = graph.input("x", "float32", [None, 4])
        for name in ("first", "second"):
            weight = graph.constant(random.normal(size=(4, 4)).astype("f4"), name)
            x = graph.op("Tanh", [graph.op("MatMul", [x, weight])])
        graph.output("logits", x)
        return actorflow.Trainer(graph, engine=engine, optimizer="sgd", lr=1, verbose=False, **options)

    return trainer


BATCH = {"x": np.random.default_rng(1).normal(size=(8, 4)).astype("f4"), "labels": np.arange(8) % 4}


def flat(trainer):
    return np.concatenate([weight.ravel() for _, weight in sorted(trainer.weights().items())])


def test_clipping_shortens_the_whole_step_to_the_norm(new):
    free, clipped = new(), new(clip_norm=0.01)
    start = flat(free)
    free.step(BATCH)
    report = clipped.step(BATCH)
    gradient = start - flat(free)
    assert report.gradient_norm == pytest.approx(np.linalg.norm(gradient), rel=1e-5)
    np.testing.assert_allclose(start - flat(clipped), 0.01 * gradient / report.gradient_norm, atol=1e-6)


def test_an_overflow_skips_the_step_and_halves_the_scale(new):
    trainer, exact = new(precision="fp16", loss_scale=2.0**30, loss_scale_patience=1, ranks=2), new()
    start, scales = flat(trainer), []
    while (report := trainer.step(BATCH)).is_skipped:
        scales.append(report.loss_scale)
        assert (flat(trainer) == start).all()
    assert scales[:2] == [2.0**30, 2.0**29]
    exact.step(BATCH)
    np.testing.assert_allclose(flat(trainer), flat(exact), atol=1e-2)
    assert trainer.step(BATCH).loss_scale == 2 * report.loss_scale


@pytest.mark.parametrize("sample", [0, 7])
@pytest.mark.parametrize(
    "layout", [{"ranks": 2, "micro_batch": 2}, {"ranks": 4, "pipeline": 2, "micro_batch": 1}]
)
def test_a_bad_label_on_one_rank_changes_nothing_on_any(new, layout, sample):
    trainer, unbroken = new(**layout), new(**layout)
    labels = BATCH["labels"].copy()
    labels[sample] = 9
    with pytest.raises(actorflow.Error, match=r"rank \d: .*9"):
        trainer.step(BATCH | {"labels": labels})
    assert trainer.step(BATCH) == unbroken.step(BATCH)
    assert (flat(trainer) == flat(unbroken)).all()
