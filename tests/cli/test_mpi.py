"""The same jobs under mpirun, which scripts/mpirun keeps on the loopback interface."""

import json
import subprocess
from pathlib import Path

import pytest
from dump_harness import COMMAND
from training_harness import cnn, gpt, mlp

MPIRUN = Path(__file__).parents[2] / "scripts" / "mpirun"

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "--map-root-user", "--net", "true"], check=False).returncode != 0,
    reason="this user cannot make a private network",
)


def mpirun(*groups):
    """Each group is a number of processes and their arguments."""
    words = [word for count, arguments in groups for word in (":", "-n", count, COMMAND, *arguments)]
    return subprocess.run([MPIRUN, *map(str, words[1:])], capture_output=True, text=True, timeout=120)


def train(job, ranks, *flags, **settings):
    ended = mpirun((ranks, job.arguments(*flags, "--json", **settings)))
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def error(*groups):
    ended = mpirun(*groups)
    assert ended.returncode != 0
    return ended.stderr


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (4, ""),
        (3, "--micro-batch 3 --shard-optimizer --clip-norm 0.5 --bucket 0.001"),
        (4, "--pipeline 2 --shard-optimizer --recompute --check-replicas"),
        (4, "--tensor 2 --pipeline 2 --clip-norm 0.5 --check-replicas"),
    ],
)
def test_processes_give_the_bits_of_one_process(tmp_path, ranks, flags):
    job = gpt(tmp_path, dropout=0.1)
    together = job.train("--ranks", ranks, "--threads", 3, *flags.split())
    apart = train(job, ranks, "--threads", 1, *flags.split())
    assert (apart["weights_digest"], apart["losses"]) == (together["weights_digest"], together["losses"])


def test_synchronised_normalisation_and_evaluation_agree_too(tmp_path):
    job = cnn(tmp_path)
    flags = "--batch-norm", "sync", "--eval-data", job.data
    together, apart = job.train("--ranks", 2, *flags), train(job, 2, *flags)
    assert (apart["weights_digest"], apart["evaluation"]) == (
        together["weights_digest"],
        together["evaluation"],
    )


def test_a_job_whose_rank_dies_ends_and_resumes(tmp_path):
    job = mlp(tmp_path)
    flags = "--shard-optimizer", "--output", tmp_path / "out", "--checkpoint-every", 1
    assert "rank 1" in error((2, job.arguments(*flags, "--kill-rank", "1@3", steps=6)))
    resumed = train(job, 2, *flags, "--resume", tmp_path / "out", steps=6)
    assert 3 <= len(resumed["losses"]) <= 4
    assert resumed["weights_digest"] == job.train("--ranks", 2, steps=6)["weights_digest"]


def test_ranks_that_were_given_different_things_stop(tmp_path):
    job = mlp(tmp_path)
    arrays = job.arrays()
    other = job.with_data(**arrays | {"x": arrays["x"] + 1})
    assert "ranks 0 and 1 do not have the same batch at step 0" in error(
        (1, job.arguments()), (1, other.arguments())
    )
    assert "do not have the same model, weights or options" in error(
        (1, job.arguments()), (1, job.arguments(lr=0.5))
    )


def test_a_rank_that_never_comes_is_named(tmp_path):
    job = mlp(tmp_path)
    late = error((2, job.arguments("--slow-rank", "1:100@1", "--timeout", 3)))
    assert "rank 0 waited over 3 s for rank 1 in all-reduce" in late
    gone = error(*((1, job.arguments("--total-steps", 3, steps=steps)) for steps in (3, 2)))
    assert "its process ended; that left rank 0 waiting for rank 1" in gone
