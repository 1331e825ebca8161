"""What the commands may replace, and how they write."""

import json
import os
import shutil
import signal
import stat
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from dump_harness import COMMAND, call
from training_harness import mlp

import actorflow

TRAIN = "train mlp.onnx --data mlp.npz --batch 10"
CLUSTER = Path(__file__).parents[2] / "samples/clusters/a100.json"
WRITERS = {
    "explain": "explain mlp.onnx --dot {}",
    "run": "run mlp.onnx --trace {}",
    "page": "profile old.trace --html {}",
    "chrome": "profile old.trace --chrome {}",
    "simulate": "simulate mlp.onnx --batch 8 --cluster cluster.json --trace {}",
    "cluster": "cluster --cluster cluster.json --fit times.csv --collective all-reduce --ranks 8 --output {}",
}


def command(line, **options):
    return call(*line.split(), **options)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(line):
    before = contents()
    error = command(line, status=2).stderr
    assert contents() == before
    return error


@contextmanager
def running(line, until, **options):
    with subprocess.Popen([COMMAND, *line.split()], stdout=subprocess.DEVNULL, **options) as process:
        try:
            while process.poll() is None and not Path(until).exists():
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    job = mlp(folder)
    np.save(folder / "x.npy", job.arrays()["x"])
    np.save(folder / "labels.npy", job.arrays()["labels"])
    shutil.copy(job.data, folder / "held.npz")
    shutil.copy(CLUSTER, folder / "cluster.json")
    (folder / "times.csv").write_text("".join(f"{1 << n},{20 + (1 << n) / 1e5}\n" for n in range(10, 30, 2)))
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 100}
    onnx.save(onnx.load(job.model), folder / "split.onnx", **external)
    for line in (
        "run mlp.onnx --trace old.trace",
        "run mlp.onnx --trace other.trace",
        f"{TRAIN} --output done",
    ):
        command(line, cwd=folder)
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("explain mlp.onnx --dot {}", "mlp.onnx"),
        ("explain split.onnx --dot {}", "weights.bin"),
        ("explain split.onnx --batch 4 --dot {}", "weights.bin"),
        ("run split.onnx --trace {}", "weights.bin"),
        ("run mlp.onnx --input x=x.npy --trace {}", "x.npy"),
        ("bench mlp.onnx --seconds 0.01 --input x=x.npy --trace {}", "x.npy"),
        (TRAIN + " --trace {}", "mlp.npz"),
        (TRAIN + " --eval-data held.npz --trace {}", "held.npz"),
        (TRAIN + " --cluster cluster.json --trace {}", "cluster.json"),
        ("train mlp.onnx --data x=x.npy --data labels=labels.npy --batch 5 --trace {}", "labels.npy"),
        ("profile old.trace --html page.html --chrome {}", "old.trace"),
        ("profile old.trace --compare other.trace --html {}", "other.trace"),
        (WRITERS["simulate"], "cluster.json"),
        (WRITERS["simulate"].replace("mlp", "split"), "weights.bin"),
        (WRITERS["cluster"], "cluster.json"),
        (WRITERS["cluster"], "times.csv"),
    ],
)
def test_no_command_replaces_its_input(line, file, alias):
    if alias:
        alias(file, "alias")
    assert "would overwrite the input" in refusal(line.format("alias" if alias else f"done/../{file}"))


def test_no_output_folder_gets_a_file_that_replaces_an_input():
    os.link("x.npy", "logits.npy")
    assert "input 'x.npy'" in refusal("run mlp.onnx --input x=x.npy --output .")
    again = "train done/model.onnx --data mlp.npz --batch 10 --output done --overwrite"
    assert "input 'done/model.onnx'" in refusal(again)
    command("run mlp.onnx --input x=x.npy --dump-dir dump")
    (dumped,) = Path("dump").glob("rank_0/*/0/0/Parameter.x.*.npy")
    assert "the input" in refusal(f"run mlp.onnx --input x={dumped} --dump-dir dump --dump-overwrite")


@pytest.mark.parametrize("writer", WRITERS)
def test_no_report_replaces_a_checkpoint_or_a_model(writer):
    assert "holds a checkpoint" in refusal(WRITERS[writer].format("done/checkpoint.npz"))
    assert "trained model" in refusal(WRITERS[writer].format("done/model.onnx"))
    assert "holds a model" in refusal(WRITERS[writer].format("split.onnx"))


def test_another_jobs_output_is_replaced_only_on_request():
    assert "--overwrite" in refusal(f"{TRAIN} --output done")
    command(f"{TRAIN} --lr 0.5 --output other")
    assert "another job's checkpoint" in refusal(f"{TRAIN} --resume other --output done")
    Path("other/checkpoint.npz").unlink()
    assert "not written by this job" in refusal(f"{TRAIN} --resume other --output other")
    command(f"{TRAIN} --lr 0.5 --output done --overwrite")
    assert Path("done/model.onnx").read_bytes() == Path("other/model.onnx").read_bytes()


def test_one_command_line_starts_a_job_and_requeues_it():
    line = f"{TRAIN} --quiet --json --resume ./new/ --output new --steps"
    first, second = command(f"{line} 2"), command(f"{line} 5")
    assert "starts afresh" in first.stderr and second.stderr == ""
    assert json.loads(second.stdout)["losses"] == json.loads(command(f"{TRAIN} --json").stdout)["losses"][2:]
    assert "there is no checkpoint" in refusal(f"{TRAIN} --resume mistyped --output newer")


@pytest.mark.parametrize(
    "line",
    [
        "run absent.onnx --trace old.trace",
        "run mlp.onnx --input x=labels.npy --trace old.trace --dump-dir dump --dump-overwrite",
        "explain mlp.onnx --node absent --dot times.csv --trace old.trace",
        "train mlp.onnx --data absent.npz --batch 4 --trace old.trace --output done --overwrite",
        f"{TRAIN} --output done --trace old.trace",
        "profile old.trace --what-if nonsense --html times.csv",
        "profile old.trace --html times.csv --chrome absent/folder.json",
        "profile old.trace --html times.csv --chrome ./times.csv",
    ],
)
def test_a_command_that_never_starts_changes_nothing(line):
    command("run mlp.onnx --dump-dir dump")
    refusal(line)


def test_a_second_job_is_kept_off_the_first_ones_files():
    first = f"{TRAIN} --steps 1000000 --slow-rank 0:0.01 --checkpoint-every 1 --dump-iterations 0"
    with running(f"{first} --output out --trace live.trace --dump-dir dump", "out/checkpoint.npz") as job:
        for line in (
            f"{TRAIN} --output out --overwrite",
            f"{TRAIN} --output out --resume out",
            f"{TRAIN} --dump-dir dump --dump-overwrite",
            *(writer.format("live.trace") for writer in WRITERS.values()),
        ):
            assert "another job" in command(line, status=2).stderr
        assert job.poll() is None
    command(f"{TRAIN} --output out --resume out --trace live.trace")


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_goes_through_links_and_keeps_its_mode(writer):
    real = Path("done/real")
    Path("link").symlink_to(real)
    command(WRITERS[writer].format("link"))
    start = real.read_bytes()[:8]
    for name in ("link", "twin"):
        real.write_text("stale" * 100_000)
        real.chmod(0o640)
        if name == "twin":
            os.link(real, name)
        command(WRITERS[writer].format(name))
        assert Path("link").is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
        assert real.read_bytes().startswith(start) and b"stalestale" not in real.read_bytes()


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_goes_into_a_pipe(writer):
    os.mkfifo("pipe")
    with Path("copy").open("wb") as copy, subprocess.Popen(["cat", "pipe"], stdout=copy):
        command(WRITERS[writer].format("pipe"))
    command(WRITERS[writer].format("plain"))
    assert Path("pipe").is_fifo() and Path("copy").read_bytes()[:8] == Path("plain").read_bytes()[:8]


def test_a_checkpoint_goes_into_a_pipe():
    Path("out").mkdir()
    os.mkfifo("out/checkpoint.npz")
    with Path("copy.npz").open("wb") as copy, subprocess.Popen(["cat", "out/checkpoint.npz"], stdout=copy):
        command(f"{TRAIN} --output out")
    assert np.load("copy.npz")["checkpoint.json"] == np.load("done/checkpoint.npz")["checkpoint.json"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a device node")
def test_an_output_goes_into_a_device():
    os.mknod("null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.mknod("full", stat.S_IFCHR | 0o600, os.makedev(1, 7))
    for writer in WRITERS.values():
        command(writer.format("null"))
        assert "No space left" in command(writer.format("full"), status=2).stderr
    assert Path("null").is_char_device() and Path("full").is_char_device()


def test_an_output_is_appended_to_a_descriptor_that_was_opened_so():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        command(f"explain mlp.onnx --dot /proc/self/fd/{log.fileno()}", pass_fds=[log.fileno()])
    assert Path("log").read_text().startswith("earlier\ndigraph")


def test_a_jobs_files_keep_their_links_and_modes():
    Path("done/checkpoint.npz").rename("elsewhere.npz")
    Path("done/checkpoint.npz").symlink_to("../elsewhere.npz")
    os.link("elsewhere.npz", "snapshot.npz")
    files = Path("elsewhere.npz"), Path("done/model.onnx")
    for file in files:
        file.chmod(0o600)
    command(f"{TRAIN} --resume done --output done --steps 7")
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    steps = [
        json.loads(np.load(f"{name}.npz")["checkpoint.json"])["step"] for name in ("elsewhere", "snapshot")
    ]
    assert steps == [7, 5]


@pytest.fixture(params=["read-only", "no reader", "closed"])
def broken(request):
    """Runs a command with a standard stream that takes nothing."""

    def run(line, stream):
        reading, writing = os.pipe()
        os.close(reading)
        with Path("times.csv").open() as read_only, os.fdopen(writing, "w") as pipe:
            number = 1 if stream == "stdout" else 2
            options = {
                "read-only": {stream: read_only},
                "no reader": {stream: pipe},
                "closed": {"preexec_fn": lambda: os.close(number)},
            }
            return subprocess.run([COMMAND, *line.split()], timeout=120, **options[request.param]).returncode

    return run


def test_results_that_reach_nobody_are_an_error(broken):
    for line in (
        "--version",
        "operators",
        "run mlp.onnx",
        "profile old.trace --json",
        f"{TRAIN} --output out",
    ):
        assert broken(line, "stdout") == 2
    assert Path("out/model.onnx").exists()


def test_progress_that_reaches_nobody_costs_nothing(broken):
    assert broken(f"{TRAIN} --output out --resume out --trace new.trace", "stderr") == 0
    assert Path("out/model.onnx").read_bytes() == Path("done/model.onnx").read_bytes()
    assert not actorflow.read_trace("new.trace").is_truncated
    assert broken("run absent.onnx", "stderr") == 2


@pytest.mark.parametrize(("disposition", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 143)])
def test_a_hang_up_saves_unless_it_is_ignored(disposition, status):
    line = f"{TRAIN} --steps 1000000 --slow-rank 0:0.01 --checkpoint-every 2 --output out"
    with running(
        line, "out/checkpoint.npz", preexec_fn=lambda: signal.signal(signal.SIGHUP, disposition)
    ) as job:
        job.send_signal(signal.SIGHUP)
        job.send_signal(signal.SIGHUP)
        if disposition == signal.SIG_IGN:
            job.terminate()
        assert job.wait(60) == status
    assert Path("out/model.onnx").exists()


def test_skipped_steps_are_told_and_a_job_of_nothing_else_fails():
    overflowing = f"{TRAIN} --precision fp16 --loss-scale 1e7"
    assert "every step was skipped" in refusal(f"{overflowing} --steps 2 --output done --overwrite")
    count = len(json.loads(command(f"{overflowing} --steps 20 --json").stdout)["skipped_steps"])
    ended = command(f"{overflowing} --steps 20")
    assert f"{count} skipped" in ended.stderr and f"{count} of them were skipped" in ended.stdout
