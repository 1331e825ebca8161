"""The examples in the README and the docs run as they are written, on the digits sample or a small model."""

import re
import shlex
import shutil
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
LEFT_OUT = re.compile(r"torch|cuda|reference_dump|resnet|--fit|\[--|MODEL|TRACE|DUMP_A")
# What these print depends on the processor.
NOT_COMPARED = {"explain", "profile"}
# A command, with its continuation lines, and the indented lines that follow it up to the next one.
EXAMPLE = re.compile(
    r"^ {4}(\$ )?(?:build/)?actorflow ((?:.*\\\n)*.*)\n((?:\n? {4}(?!\$ |(?:build/)?actorflow ).*\n)*)", re.M
)
PRELUDE = """
import actorflow, numpy as np, onnx
engine = actorflow.Engine()
x = np.load("x.npy")
"""


def commands_in(text):
    """Each command's words, and the output that the page shows for it."""
    return [
        (shlex.split(line.replace("\\\n", ""), comments=True), shown if prompt else "")
        for prompt, line, shown in EXAMPLE.findall(text)
        if not LEFT_OUT.search(line)
    ]


def status_of(shown):
    return 2 if "actorflow: " in shown else 1 if "First difference" in shown else 0


def without_numbers(text):
    number = r"\b[0-9a-f]{16}\b|-?\d[\d.]*(e[-+]\d+)?"
    return [" ".join(re.sub(number, "#", line).split()) for line in text.splitlines()]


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
    shutil.copytree(ROOT / "samples/digits", tmp_path, dirs_exist_ok=True)
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_in(page.read_text())], ids=lambda page: page.name
)
def test_commands(folder, page):
    for words, shown in commands_in(page.read_text()):
        process = call(*words, cwd=folder, status=status_of(shown))
        if words[0] not in NOT_COMPARED:
            printed = without_numbers(process.stdout + process.stderr)
            assert set(without_numbers(shown)) - {"", "..."} <= set(printed), words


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


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
