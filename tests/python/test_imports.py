"""The package shares a process with others that bring their own protobuf, oneDNN or C++ library."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import actorflow

MODEL = Path(__file__).parents[2] / "samples/digits/digits.onnx"
IMAGE = "numpy.ones((1, 1, 8, 8), 'float32')"
USES = {
    "actorflow": f"actorflow.Engine(1).load({str(MODEL)!r}).run({{'image': {IMAGE}}})",
    "onnx": f"onnx.checker.check_model({str(MODEL)!r})",
    "onnxruntime": f"onnxruntime.InferenceSession({str(MODEL)!r}).run(None, {{'image': {IMAGE}}})",
    "torch": f"torch.nn.Conv2d(1, 2, 3)(torch.from_numpy({IMAGE}))",
}


def run_python(*lines, **environment):
    program = [sys.executable, "-c", "\n".join(lines)]
    return subprocess.run(program, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
@pytest.mark.parametrize("other", ["onnx", "onnxruntime", "torch"])
def test_either_order_of_import_works(other, order):
    if find_spec(other) is None:
        pytest.skip(f"{other} is not installed")
    names = [other, "actorflow"][::order]
    run_python(f"import {', '.join(names)}, numpy", *(USES[name] for name in names))


def test_no_symbol_is_taken_from_a_library_that_came_first():
    """As PyTorch does with its protobuf, the program offers libraries to all that is loaded later."""
    folder = Path(actorflow.__file__).parent
    originals = [Path(sys.prefix, "lib", name) for name in ("libprotobuf.so", "libonnx.so", "libdnnl.so")]
    offers = [f"ctypes.CDLL({str(path)!r}, ctypes.RTLD_GLOBAL)" for path in originals if path.exists()]
    log = run_python("import ctypes", *offers, "import actorflow", LD_DEBUG="bindings").stderr
    bindings = re.findall(rf"binding file {re.escape(str(folder))}/\S+ \[0\] to (\S+) \[0\]", log)
    lenders = {Path(path).name for path in bindings}
    assert any("libactorflow-protobuf" in name for name in lenders)
    assert not [name for name in lenders if re.match(r"lib(protobuf|onnx|dnnl|stdc|z)\b", name)]
