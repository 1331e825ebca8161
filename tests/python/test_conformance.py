"""ONNX's own cases, through the backend. Each passes, or is refused by name."""

import copy
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import actorflow

SETS = ["node", "simple", "pytorch-converted", "pytorch-operator"]  # The others download their models.
# Their expected values are random or come from image codecs.
LEFT_OUT = re.compile(r"test_(bernoulli|image_decoder|training_dropout(?!_zero_ratio))")
TRAINING_DOMAIN = "ai.onnx.preview.training"
NOISE = "where the exact result is 0, it expects NumPy's float32 rounding error, which exceeds its tolerance"
CORNERS = "it aligns the corners of a fractional length, where the specification has the output's own length"
KNOWN_FAILURES = {
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
    "test_resize_downsample_scales_cubic_align_corners": CORNERS,
    "test_resize_downsample_scales_linear_align_corners": CORNERS,
}
KNOWN_REFUSALS = {"test_scan_sum": "Scan of opset 8"}
READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read_values(folder, kind, declared):
    values = []
    for port in range(len(list(folder.glob(f"{kind}_*.pb")))):
        message, convert = READERS[declared[port].type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{kind}_{port}.pb").read_bytes())))
    return values


def fed_inputs(graph):
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


@dataclass
class Case:
    kind: str
    name: str
    folder: Path
    rtol: float
    atol: float

    @cached_property
    def model(self):
        return onnx.load(self.folder / "model.onnx")

    def is_of_training(self):
        return any(node.domain == TRAINING_DOMAIN for node in self.model.graph.node)

    def data_sets(self):
        graph = self.model.graph
        for folder in sorted(self.folder.glob("test_data_set_*")):
            yield read_values(folder, "input", fed_inputs(graph)), read_values(folder, "output", graph.output)

    def check(self, outputs, expected):
        for actual, wanted in zip(outputs, expected, strict=True):
            if isinstance(wanted, list) or wanted is None:
                assert type(actual) is type(wanted)
                self.check(actual or [], wanted or [])
                continue
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biuO":
                np.testing.assert_array_equal(actual, wanted)
            else:
                np.testing.assert_allclose(actual.astype("f8"), wanted.astype("f8"), self.rtol, self.atol)


CASES = [
    Case(kind, test.name, Path(test.model_dir), test.rtol, test.atol)
    for kind in SETS
    for test in sorted(load_model_tests(kind=kind), key=lambda test: test.name)
    if not LEFT_OUT.match(test.name)
]


def parameters(cases):
    def marks(name):
        return (
            [pytest.mark.xfail(reason=KNOWN_FAILURES[name], raises=AssertionError)]
            if name in KNOWN_FAILURES
            else []
        )

    return [pytest.param(case, id=f"{case.kind}/{case.name}", marks=marks(case.name)) for case in cases]


def with_constants_and_open_sizes(model, values):
    """Every tensor but the first becomes an initializer, which exercises folding and packed weights.

    Also gives the values that are still to be fed.
    """
    model, fed = copy.deepcopy(model), values[:1]
    inputs = fed_inputs(model.graph)
    for declared, value in zip(inputs[1:], values[1:], strict=True):
        if declared.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            fed.append(value)
    # ONNX upgrades older models only at fixed sizes.
    if inputs and all(opset.domain or opset.version >= 7 for opset in model.opset_import):
        for axis, dim in enumerate(inputs[0].type.tensor_type.shape.dim):
            dim.dim_param = f"axis{axis}"
    return model, fed


IN_SCOPE = [case for case in CASES if not case.is_of_training()]
ACCEPTED = [case for case in IN_SCOPE if case.name not in KNOWN_REFUSALS]
REFUSED = [case for case in CASES if case.name in KNOWN_REFUSALS or case.is_of_training()]


@pytest.mark.parametrize("case", parameters(ACCEPTED))
def test_passes(case):
    prepared = actorflow.backend.prepare(case.model)
    for inputs, expected in case.data_sets():
        case.check(prepared.run(inputs), expected)


@pytest.mark.parametrize("case", parameters(ACCEPTED))
def test_passes_with_constants_and_open_sizes(case):
    for inputs, expected in case.data_sets():
        model, fed = with_constants_and_open_sizes(case.model, inputs)
        prepared = actorflow.backend.prepare(model)
        for _ in range(2):  # The second run meets a used arena.
            case.check(prepared.run(fed), expected)


@pytest.mark.parametrize("case", parameters(REFUSED))
def test_is_refused_by_name(case):
    with pytest.raises(actorflow.Unsupported, match=KNOWN_REFUSALS.get(case.name, TRAINING_DOMAIN)):
        actorflow.backend.prepare(case.model)


def test_at_least_99_percent_of_node_cases_are_required_to_pass():
    names = [case.name for case in IN_SCOPE if case.kind == "node"]
    excused = [name for name in names if name in KNOWN_FAILURES or name in KNOWN_REFUSALS]
    assert len(names) > 1700
    assert len(excused) <= 0.01 * len(names)
