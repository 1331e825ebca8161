"""What the package's calls may replace, and attributes that cannot be set."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import actorflow
from actorflow import Engine, Error, Trainer, model_file

WEIGHT = np.random.default_rng(0).normal(size=(40, 30)).astype("f4")
DATA = {"x": np.eye(40, dtype="f4"), "labels": np.arange(40) % 30}
CLUSTER = Path(__file__).parents[2] / "samples/clusters/a100.json"


def linear():
    graph = actorflow.GraphBuilder()
    x = graph.input("x", "float32", [None, 40])
    graph.output("y", graph.op("MatMul", [x, graph.constant(WEIGHT, "weight")]))
    return graph


def new_trainer(model="linear.onnx", engine=None, **options):
    return Trainer(model, engine, verbose=False, **options)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linear().save("linear.onnx")
    np.savez("data.npz", **DATA)


def assert_refused(cause, call, *arguments, **options):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(Error, match=cause):
        call(*arguments, **options)
    assert {path: path.read_bytes() for path in before} == before


def test_a_trainer_replaces_its_own_files_and_no_others():
    first, second = new_trainer(), new_trainer()
    for steps in (1, 2):
        first.fit(DATA, batch=8, steps=steps, output="out", on_step=lambda report: first.save("out"))
        first.export("trained.onnx")
    assert_refused("another job's checkpoint", second.fit, DATA, batch=8, output="out")
    assert_refused("another job's checkpoint", second.save, "out")
    assert_refused("not written by this job", second.export, "trained.onnx")
    assert_refused("not written by this job", second.export, "out/checkpoint.npz")
    assert second.global_step == 0

    second.resume("out")
    second.fit(DATA, batch=8, steps=3, output="out")
    second.export("trained.onnx", overwrite=True)
    assert_refused("another job's checkpoint", first.save, "out")
    first.save("out", overwrite=True)
    new_trainer().fit(DATA, batch=8, output="out", overwrite=True)


def test_a_fit_holds_its_folder():
    def intrude(report):
        assert_refused("another job is writing", new_trainer().save, "out", overwrite=True)
        assert_refused("will save there", actorflow.Engine, trace="out/checkpoint.npz")
        assert_refused("will save there", linear().save, "out/model.onnx")

    assert len(new_trainer().fit(DATA, batch=40, output="out", on_step=intrude).steps) == 1


def test_a_trace_may_go_into_an_output_folder_that_is_not_there_yet():
    trainer = new_trainer(engine=actorflow.Engine(trace="new/out/job.trace"))
    trainer.fit(DATA, batch=40, output="new/out")
    trainer.flush()
    assert len(actorflow.read_trace("new/out/job.trace").messages) > 0


def test_no_call_replaces_an_input():
    onnx.save(onnx.load("linear.onnx"), "split.onnx", save_as_external_data=True, location="weights")
    trainer = new_trainer("split.onnx")
    trainer.fit("data.npz", batch=8)
    for file in ("split.onnx", "weights", "data.npz"):
        assert_refused("the input", trainer.export, file, overwrite=True)

    assert_refused("the input", lambda: Engine(trace="weights").load("split.onnx"))
    assert_refused("the input", lambda: new_trainer(engine=Engine(trace="data.npz")).fit("data.npz", batch=8))
    engine = Engine(trace="run.trace")
    engine.load("split.onnx").run({"x": DATA["x"]})
    engine.stop_trace()
    assert_refused("the input", engine.start_trace, "weights")
    profile = actorflow.profile("run.trace")
    assert_refused("the input", profile.write_html, "run.trace")
    assert_refused("the input", profile.write_chrome, "run.trace")

    shutil.copy(CLUSTER, "cluster.json")
    for file in ("cluster.json", "weights"):
        assert_refused("the input", actorflow.Simulator("split.onnx").predict, "cluster.json", 8, trace=file)


def test_an_earlier_trace_stays_until_something_is_loaded():
    Engine(trace="run.trace").load("linear.onnx").run({"x": DATA["x"]})
    before = Path("run.trace").read_bytes()
    engine = Engine(trace="run.trace")
    assert_refused("another job", Engine, trace="run.trace")
    assert_refused("absent.onnx", engine.load, "absent.onnx")
    engine.flush()
    assert Path("run.trace").read_bytes() == before
    engine.load("linear.onnx")
    engine.flush()
    assert actorflow.trace.Kind.start not in actorflow.read_trace("run.trace").messages["kind"]


@pytest.mark.parametrize(
    "save",
    [linear().save, lambda path: model_file.save_model(onnx.load_from_string(linear().to_onnx()), path)],
)
def test_a_new_model_replaces_an_untrained_one_only(save):
    new_trainer().fit(DATA, batch=8, output="out")
    assert_refused("a checkpoint", save, "out/checkpoint.npz")
    assert_refused("trained model", save, "out/model.onnx")
    Path("link").symlink_to("linear.onnx")
    Path("linear.onnx").chmod(0o600)
    save("link")
    assert Path("link").is_symlink() and Path("linear.onnx").stat().st_mode & 0o777 == 0o600


def test_a_large_model_gets_external_data(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_INLINE_BYTES", 1000)
    for _ in range(2):
        model_file.save_model(onnx.load("linear.onnx"), "large.onnx")
    assert (
        Path("large.onnx").stat().st_size < 1000
        and Path("large.onnx.data").stat().st_size < 2 * WEIGHT.nbytes
    )
    assert_array_equal(Engine().load("large.onnx").run({"x": DATA["x"]})["y"], WEIGHT)


def test_a_fit_that_skips_every_step_fails():
    trainer = new_trainer(precision="fp16", loss_scale=2.0**24)
    assert_refused("every step was skipped", trainer.fit, DATA, batch=8, steps=2)
    result = trainer.fit(DATA, batch=8, steps=12)
    assert result.skipped_steps[0] == 2 and not result.steps[-1].is_skipped


def test_a_job_that_has_trained_may_end_on_an_overflow():
    options = {"precision": "fp16", "loss_scale_patience": 1}
    unbroken = new_trainer(**options).fit(DATA, batch=8, steps=30)
    last = unbroken.skipped_steps[-1]
    new_trainer(**options).fit(DATA, batch=8, steps=last, output="out")
    resumed = new_trainer(**options)
    resumed.resume("out")
    assert resumed.fit(DATA, batch=8, steps=last + 1, output="out").skipped_steps == [last]


def test_updates_in_float32_do_not_excuse_a_float16_job():
    new_trainer().fit(DATA, batch=8, steps=2, output="out")
    resumed = new_trainer(precision="fp16", loss_scale=2.0**24)
    resumed.resume("out")
    assert_refused("every step was skipped", resumed.fit, DATA, batch=8, steps=4)


def test_a_float16_fit_with_no_counted_label_is_no_error():
    unlabelled = DATA | {"labels": np.full(40, -100)}
    assert new_trainer(precision="fp16").fit(unlabelled, batch=40).skipped_steps == [0]


def test_an_attribute_that_nothing_reads_cannot_be_set():
    engine, graph = Engine(trace="run.trace"), linear()
    model = engine.load(graph, dump_dir="dump")
    result = model.run({"x": DATA["x"]})
    engine.flush()
    simulator, dump = actorflow.Simulator(graph), actorflow.open_dump("dump")
    reports = (
        model.explain(),
        actorflow.profile("run.trace"),
        simulator.predict(json.loads(CLUSTER.read_text()), 8),
    )
    for thing in (new_trainer(), engine, graph, model, result, simulator, dump, dump[0, 0], *reports):
        with pytest.raises(AttributeError):
            thing.lr = 0
    with pytest.raises(AttributeError):
        new_trainer().global_step = 3
