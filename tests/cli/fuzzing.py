"""Feeds the readers damaged files. Each must give a result or an error, and never a crash or a hang.

Usage: scripts/python tests/cli/fuzzing.py READER FIRST_SEED COUNT
It prints each seed before it tries it, so the last one names a finding.
"""

import contextlib
import faulthandler
import io
import json
import random
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
from dump_harness import cnn, configure
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from training_harness import gpt, mlp

import actorflow
from actorflow import _native

EDGES = [
    0,
    1,
    -1,
    2,
    -2,
    3,
    7,
    255,
    1 << 16,
    (1 << 31) - 1,
    1 << 31,
    -(1 << 31),
    1 << 62,
    (1 << 63) - 1,
    -(1 << 63),
]
JSON_VALUES = [*EDGES, 1 << 64, 0.5, 1e308, "", "all", "../x", "\0", None, True, [], [[]], [-1], {}]
A100 = Path(__file__).parents[2] / "samples/clusters/a100.json"
SECONDS_FOR_EACH = 60


def damaged_bytes(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 4)):
        at = dice.randrange(len(data) + 1)
        edge = dice.choice(EDGES).to_bytes(8, "little", signed=True)[: dice.choice([1, 4, 8])]
        new = dice.choice(
            [edge, edge, dice.randbytes(1), str(dice.choice(EDGES)).encode(), data[at // 2 : at][:64]]
        )
        data[at : at + dice.choices([len(new), 0, len(data)], [20, 2, 1])[0]] = new
    return bytes(data)


def damaged_json(value, dice):
    if not isinstance(value, dict | list) or not value or dice.random() < 0.05:
        return dice.choice(JSON_VALUES)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = damaged_json(value[key], dice)
    if dice.random() < 0.1:
        del value[key]
    return value


def damaged_text(data, dice):
    if dice.random() < 0.2:
        return damaged_bytes(data, dice)
    return json.dumps(damaged_json(json.loads(data), dice)).encode()


def damaged_zip(data, dice):
    """Mostly inside one entry, with a checksum that holds, so that the damage gets as far as its reader."""
    if dice.random() < 0.3:
        return damaged_bytes(data, dice)
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        victim = dice.choice([*old.namelist(), "checkpoint.json"] * 2 + ["checkpoint.json"] * 9)
        for name in old.namelist():
            entry = old.read(name)
            if name == victim:
                entry = (
                    damaged_text(entry, dice)
                    if name.endswith("json")
                    else damaged_bytes(entry[:128], dice) + entry[128:]
                )
            new.writestr(name, entry)
    return result.getvalue()


def damaged_array(array, dice):
    if array.size and dice.random() < 0.6:
        array = array.copy()
        value = dice.choice(EDGES + [np.nan, np.inf] * (array.dtype.kind == "f"))
        array.flat[dice.randrange(array.size)] = np.array(value).astype(array.dtype)
        return array
    shape = list(array.shape)
    at = dice.randint(0, len(shape))
    shape[at : at + dice.randint(0, 1)] = dice.choice([[], [0], [1], [2], [5]])
    return np.resize(array, shape)


def damage_node(node, dice):
    if node.attribute and dice.random() < 0.8:
        attribute = dice.choice(node.attribute)
        if attribute.g.node:
            return damage_node(dice.choice(attribute.g.node), dice)
        attribute.i, attribute.f = dice.choice(EDGES), dice.choice([0, -1, 1e30, np.nan])
        at = dice.randint(0, len(attribute.ints))
        attribute.ints[at : at + dice.choice([0, 1, 1, 1])] = [dice.choice(EDGES)] * dice.choice([0, 1, 1, 1])
    elif ports := dice.choice([node.input, node.output]):
        at = dice.randrange(len(ports))
        ports[at : at + 1] = dice.choice(
            [[], [""], [ports[0]], [ports[at], ports[0] + "2" * (ports is node.output)]]
        )
    return None


class Fuzzer:
    """Each public method takes dice, and tries one damaged input."""

    def __init__(self, folder):
        self.folder, self.engine = folder, actorflow.Engine(1)
        self.cnn, self.job, self.gpt = cnn(folder / "cnn.onnx"), mlp(folder), gpt(folder, layers=1)
        self.cases = sorted(Path(case.model_dir) for case in load_model_tests(kind="node"))
        self.out = folder / "out"
        flags = "--ranks", 2, "--pipeline", 2, "--output", self.out, "--trace", folder / "trace"
        self._call(*self.job.arguments(*flags, "--dump-dir", folder / "dumped", steps=1))

    def _call(self, *arguments):
        assert _native.run_command_line([str(word).encode() for word in arguments]) in (0, 1, 2)

    def _file(self, name, data):
        (path := self.folder / name).write_bytes(data)
        return path

    def onnx(self, dice):
        source = dice.choice(
            [self.gpt.model, self.cnn, *(dice.choice(self.cases) / "model.onnx" for _ in range(8))]
        )
        model = self.engine.load(damaged_bytes(source.read_bytes(), dice))
        if all(np.prod([size or 1 for size in info.shape or ()], dtype=float) < 1e6 for info in model.inputs):
            model.run(model.with_random_inputs(), timeout=1)

    def operators(self, dice):
        """ONNX's own cases, with other attributes, shapes and indices, as inputs or as constants."""
        case = dice.choice(self.cases)
        model, inputs = onnx.load(case / "model.onnx"), {}
        for port, value in enumerate(list(model.graph.input)):
            if not value.type.HasField("tensor_type"):
                return
            array = numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/input_{port}.pb"))
            if array.dtype.kind not in "fiub":
                return
            if dice.random() < 0.35:
                array = damaged_array(array, dice)
            if dice.random() < 0.3:
                model.graph.initializer.append(numpy_helper.from_array(array, value.name))
            else:
                inputs[value.name] = array
                sizes = [None if dice.random() < 0.3 else size for size in array.shape]
                value.type.CopyFrom(
                    onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes)
                )
        if dice.random() < 0.6:
            damage_node(dice.choice(model.graph.node), dice)
        options = {
            "target": dice.choice(["cpu", "cpu", "cube"]),
            "precision": dice.choice(["keep", "keep", "fp16"]),
        }
        self.engine.load(model.SerializeToString(), **options).run(inputs, timeout=1)

    def npy(self, dice):
        np.save(clean := io.BytesIO(), np.zeros((1, 3, 8, 8), dice.choice(["f4", ">f4"]), dice.choice("CF")))
        data = damaged_bytes(clean.getvalue()[:128], dice) + clean.getvalue()[128:]
        self._call("run", self.cnn, "--input", f"x={self._file('x.npy', data)}")

    def npz(self, dice):
        data = self._file("data.npz", damaged_zip(self.job.data.read_bytes(), dice))
        actorflow.Trainer(self.job.model, self.engine, verbose=False).fit(data, batch=25)

    def checkpoint(self, dice):
        path = self._file("checkpoint.npz", damaged_zip((self.out / "checkpoint.npz").read_bytes(), dice))
        trainer = actorflow.Trainer(self.job.model, self.engine, verbose=False)
        trainer.resume(path)
        trainer.fit(self.job.data, batch=12, steps=3)

    def configuration(self, dice):
        settings = {"dump_mode": 1, "iteration": "0|2-3", "kernels": ["name-regex(c.*)"], "input_output": 0}
        settings |= {
            "saved_data": "full",
            "statistic_category": ["max"],
            "support_device": [0],
            "op_debug_mode": 0,
        }
        clean = configure(self.folder, {"enable": True, "sample_mode": 1, "sample_num": 9}, **settings)
        config = self._file("config.json", damaged_text(clean.read_bytes(), dice))
        self._call("run", self.cnn, "--dump", config, "--dump-dir", self.folder / "dump")
        shutil.rmtree(self.folder / "dump", ignore_errors=True)

    def cluster(self, dice):
        cluster = self._file("cluster.json", damaged_text(A100.read_bytes(), dice))
        self._call(
            "simulate", self.job.model, "--cluster", cluster, "--batch", 64, "--ranks", 16, "--pipeline", 2
        )

    def stack(self, dice):
        stack = self._file(
            "stack.json", damaged_text((A100.parents[1] / "stacks/pytorch.json").read_bytes(), dice)
        )
        self._call(
            "simulate", self.job.model, "--cluster", A100, "--stack", stack, "--batch", 64, "--ranks", 16
        )

    def manifest(self, dice):
        copy = shutil.copytree(self.folder / "dumped", self.folder / "copy")
        path = dice.choice(sorted(copy.rglob("manifest.json")))
        data = damaged_text(path.read_bytes(), dice)
        path.unlink()
        path.write_bytes(data)
        self._call("diff", self.folder / "dumped", copy)
        shutil.rmtree(copy)

    def trace(self, dice):
        data = bytearray((self.folder / "trace").read_bytes())
        for _ in range(
            dice.randint(0, 9)
        ):  # Another message's field is plausible, so it reaches the analysis.
            at, size = dice.randrange(len(data) - 640), dice.choice([1, 4, 8])
            data[at : at + size] = data[at + 64 * dice.randint(1, 9) :][:size]
        profile = actorflow.profile(self._file("damaged.trace", damaged_bytes(data, dice)))
        profile.write_html(self.folder / "page.html")
        profile.write_chrome(self.folder / "chrome.json")
        profile.what_if("workers=4")


READERS = [name for name in vars(Fuzzer) if not name.startswith("_")]


def main(reader, first, count):
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        attempt = getattr(Fuzzer(Path(folder)), reader)
        for seed in range(first, first + count):
            print(f"seed {seed}", file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(SECONDS_FOR_EACH, exit=True)
            with contextlib.suppress(actorflow.Error, UnicodeDecodeError):
                attempt(random.Random(seed))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
