"""The examples in the README and the docs run as they are written, on a small model and its data."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from dump_harness import call
from training_harness import Network, job_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need PyTorch, a GPU, ONNX Runtime or a file of the reader's own, or only show a command's form.
LEFT_OUT = re.compile(r"torch|cuda|reference_dump|--fit|\[--|MODEL|TRACE|DUMP_A")
PRELUDE = """
import actorflow, numpy as np, onnx
engine = actorflow.Engine()
x = images = np.load("x.npy")
classes, inputs = np.zeros(len(x), np.int64), {"x": x}
"""


def commands_in(text):
    lines = re.findall(r"^ {4}(?:build/)?actorflow ((?:.*\\\n)*.*)", text, re.M)
    return [
        shlex.split(line.replace("\\\n", ""), comments=True) for line in lines if not LEFT_OUT.search(line)
    ]


def programs_in(text):
    return [block for block in re.findall(r"```python\n(.*?)```", text, re.S) if not LEFT_OUT.search(block)]


@pytest.fixture
def folder(tmp_path):
    net = Network()
    x = net.graph.input("x", "float32", [None, 64])
    x = net.op("Reshape", x, [-1, 4, 4, 4])
    for name in "conv1", "conv2":
        x = net.op("Tanh", net.op("Conv", x, net.weight(f"{name}.weight", 4, 4, 1, 1), name=name))
    hidden = net.op("Tanh", net.linear(net.op("Flatten", x), "hidden", 64, 32))
    samples = net.random.normal(size=(96, 64)).astype("f4")
    job = job_of(
        net, net.linear(hidden, "out", 32, 10), tmp_path, "model", x=samples, labels=np.arange(96) % 10
    )
    job.data.rename(tmp_path / "data.npz")
    np.save(tmp_path / "x.npy", samples)
    for trace in "run", "after":
        call("run", job.model, "--trace", tmp_path / f"{trace}.trace")
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_in(page.read_text())], ids=lambda page: page.name
)
def test_commands(folder, page):
    for words in commands_in(page.read_text()):
        call(*words, cwd=folder)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if programs_in(page.read_text())], ids=lambda page: page.name
)
def test_python(folder, page):
    subprocess.run(
        [sys.executable, "-c", "\n".join([PRELUDE, *programs_in(page.read_text())])], cwd=folder, check=True
    )


def test_the_sample_of_many_models():
    assert "4 small runs ended" in subprocess.check_output(
        [sys.executable, ROOT / "samples/many_models.py"], text=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./]+)[#)]", page.read_text()):
        assert (page.parent / target).exists(), target
