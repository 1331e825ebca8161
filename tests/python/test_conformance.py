"""ONNX's own cases, through the backend. Each passes, or is refused by name."""

import copy
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import actorflow

SETS = ["node", "simple", "pytorch-converted", "pytorch-operator"]  # The others download their models.
DTYPE_NAMES = (
    "BOOL INT4 UINT4 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
)
DTYPES = {getattr(TensorProto, name) for name in DTYPE_NAMES.split()}
# Their expected values are random, or come from image codecs.
LEFT_OUT = re.compile(r"test_(bernoulli|image_decoder|training_dropout(?!_zero_ratio))")
NOISE = "where the exact result is 0, it expects NumPy's float32 rounding error, which exceeds its tolerance"
CORNERS = "it aligns the corners of a fractional length, where the specification has the output's own length"
KNOWN_FAILURES = {
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
    "test_resize_downsample_scales_cubic_align_corners": CORNERS,
    "test_resize_downsample_scales_linear_align_corners": CORNERS,
}
# Cases on supported types in the default domain that are refused all the same.
KNOWN_REFUSALS = re.compile(r"test_(optional_|sequence_model|scan_sum$)")
NAMED_CAUSE = r"(type|operator|opset) \S+|sequences|optionals"


def read_tensors(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)]


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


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

    def is_in_scope(self):
        graph = self.model.graph
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        return types <= DTYPES and all(node.domain in ("", "ai.onnx") for node in nodes_of(graph))

    def data_sets(self):
        for folder in sorted(self.folder.glob("test_data_set_*")):
            yield read_tensors(folder, "input"), read_tensors(folder, "output")

    def check(self, outputs, expected):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biu":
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


def with_constants_and_open_sizes(model, arrays):
    """Every input but the first becomes an initializer, which exercises folding and packed weights."""
    model = copy.deepcopy(model)
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    for value, array in zip(inputs[1:], arrays[1:], strict=True):
        graph.initializer.append(numpy_helper.from_array(array, value.name))
    if inputs and model.opset_import[0].version >= 7:  # ONNX upgrades older models only at fixed sizes.
        for axis, dim in enumerate(inputs[0].type.tensor_type.shape.dim):
            dim.dim_param = f"axis{axis}"
    return model


IN_SCOPE = [case for case in CASES if case.is_in_scope()]
ACCEPTED = [case for case in IN_SCOPE if not KNOWN_REFUSALS.match(case.name)]
REFUSED = [case for case in CASES if KNOWN_REFUSALS.match(case.name) or not case.is_in_scope()]


@pytest.mark.parametrize("case", parameters(ACCEPTED))
def test_passes(case):
    prepared = actorflow.backend.prepare(case.model)
    for inputs, expected in case.data_sets():
        case.check(prepared.run(inputs), expected)


@pytest.mark.parametrize("case", parameters(ACCEPTED))
def test_passes_with_constants_and_open_sizes(case):
    for inputs, expected in case.data_sets():
        prepared = actorflow.backend.prepare(with_constants_and_open_sizes(case.model, inputs))
        for _ in range(2):  # The second run meets a used arena.
            case.check(prepared.run(inputs[:1]), expected)


@pytest.mark.parametrize("case", parameters(REFUSED))
def test_is_refused_by_name(case):
    with pytest.raises(actorflow.Unsupported, match=NAMED_CAUSE):
        actorflow.backend.prepare(case.model)


def test_at_least_99_percent_of_node_cases_are_required_to_pass():
    names = [case.name for case in IN_SCOPE if case.kind == "node"]
    excused = [name for name in names if name in KNOWN_FAILURES or KNOWN_REFUSALS.match(name)]
    assert len(names) > 1400
    assert len(excused) <= 0.01 * len(names)
