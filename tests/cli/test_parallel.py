"""Jobs that are split by tensor, by stage or by the optimiser's state."""

import json
import subprocess
import sys

import numpy as np
import pytest
from dump_harness import COMMAND, call
from training_harness import Network, gpt, job_of

LAYOUTS = [
    "--ranks 3",
    "--ranks 2 --tensor 2",
    "--ranks 4 --pipeline 2 --shard-optimizer",
    "--ranks 8 --tensor 2 --pipeline 2 --micro-batch 2 --recompute --shard-optimizer",
]


# A process's peak starts at that of its parent, so a small one stands in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_mib(job, flags, **settings):
    words = map(str, job.arguments(*flags.split(), "--quiet", "--threads", 1, steps=2, **settings))
    return int(subprocess.check_output([sys.executable, "-c", MEASURE, COMMAND, *words])) / 1024


def residual(folder, layers, width, hidden, samples):
    net = Network()
    x = net.linear(net.graph.input("x", "float32", [None, 4]), "in", 4, width)
    for layer in range(layers):
        wide = net.op("Tanh", net.linear(x, f"{layer}.up", width, hidden))
        x = net.op("Add", x, net.linear(wide, f"{layer}.down", hidden, width))
    inputs = net.random.normal(size=(samples, 4)).astype("f4")
    return job_of(net, net.linear(x, "out", width, 4), folder, "residual", x=inputs, labels=inputs.argmax(1))


def test_recomputation_lowers_the_peak_of_memory(tmp_path):
    job = residual(tmp_path, layers=12, width=16, hidden=1024, samples=4096)  # 16 MiB a layer.
    assert peak_mib(job, "--recompute", batch=4096) < peak_mib(job, "", batch=4096) - 100


def test_a_sharded_optimiser_lowers_the_peak_of_memory(tmp_path):
    job = residual(tmp_path, layers=2, width=512, hidden=1024, samples=8)  # 16 MiB of moments a rank.
    assert peak_mib(job, "--ranks 8 --shard-optimizer", batch=8) < peak_mib(job, "--ranks 8", batch=8) - 60


def test_a_pipelines_memory_does_not_grow_with_its_micro_batches(tmp_path):
    job = residual(tmp_path, layers=4, width=16, hidden=1024, samples=16384)  # 8 MiB a micro-batch.
    few, many = (
        peak_mib(job, "--ranks 2 --pipeline 2 --micro-batch 512", batch=size) for size in (2048, 16384)
    )
    assert many < few + 16


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_checkpoint_goes_to_another_layout_and_back(tmp_path, layout):
    job, out = gpt(tmp_path, dropout=0.1), tmp_path / "out"
    flags = "--output", out, "--clip-norm", 0.5
    losses = job.train(*flags, steps=2)["losses"]
    losses += job.train(*flags, "--resume", out, *layout.split(), steps=4)["losses"]
    losses += job.train(*flags, "--resume", out, steps=6)["losses"]
    np.testing.assert_allclose(losses, job.train("--clip-norm", 0.5, steps=6)["losses"], rtol=1e-4)


def dump(job, folder, *flags):
    job.train("--dump-dir", folder, *flags, steps=2, optimizer="sgd")
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_diff_puts_shards_together(tmp_path, layout):
    job = gpt(tmp_path, dropout=0.1)
    alone, split = dump(job, tmp_path / "alone"), dump(job, tmp_path / "split", *layout.split())
    report = json.loads(call("diff", alone, split, "--json").stdout)
    assert report["first"] is None
    assert report["compared"] > 100


def test_diff_names_the_rank_whose_share_differs(tmp_path):
    job = gpt(tmp_path)
    alone = dump(job, tmp_path / "alone")
    faulty = dump(job, tmp_path / "faulty", "--ranks", 3, "--corrupt-gradient", "2@1")
    first = json.loads(call("diff", alone, faulty, "--json", status=1).stdout)["first"]
    assert (first["rank"], first["iteration"]) == (2, 1)


def test_explain_shows_the_shardings(tmp_path):
    lines = call(
        "explain", gpt(tmp_path).model, "--ranks", 2, "--tensor", 2, "--batch", 4
    ).stdout.splitlines()
    for weight, axis in ("query", 1), ("out", 0), ("up", 1), ("down", 0):
        assert any(f"blocks.1.{weight}.weight" in line and f"split on axis {axis}" in line for line in lines)
