"""The gradients of control flow and of recurrent layers, against finite differences."""

import numpy as np
import pytest
from onnx import helper
from random_training import Exact, Model

import actorflow


def subgraph(m, inputs, write):
    """`write` adds nodes as to the model itself, and returns the outputs."""
    names = [f"inner_{len(m.nodes)}_{len(m.constants)}_{index}" for index in range(inputs)]
    first = len(m.nodes)
    outputs = [m.Identity(name) for name in write(*names)]
    inner = m.nodes[first:]
    m.nodes[first:] = [
        helper.make_node("Identity", [m.constant(0)], [f"filler_{first + i}"]) for i in range(len(inner))
    ]
    ports = ([helper.make_empty_tensor_value_info(name) for name in side] for side in (names, outputs))
    return helper.make_graph(inner, "body", *ports)


def with_outputs(m, count):
    """Gives the last node so many outputs."""
    node = m.nodes[-1]
    node.output.extend(f"{node.output[0]}_{index}" for index in range(1, count))
    return list(node.output)


def check(m, outputs):
    loss = m.Sum(*(m.sum(m.Sin(m.Add(output, 0.5))) for output in outputs))
    Exact(m, loss).check_step(m.trainer(loss))


@pytest.mark.parametrize("bound", [-1e3, 1e3])
def test_the_branch_that_is_taken_has_the_gradient(bound):
    m = Model(0)
    x, left, right = m.MatMul(m.noise(3), m.weight(3, 4)), m.weight(4, 4), m.weight(4)
    branches = {
        "then_branch": subgraph(m, 0, lambda: [m.Tanh(m.MatMul(x, left)), x]),
        "else_branch": subgraph(m, 0, lambda: [m.Mul(x, right), m.Mul(x, x)]),
    }
    m.If(m.Less(m.sum(x), bound), **branches)
    check(m, with_outputs(m, 2))


@pytest.mark.parametrize(("inward", "outward"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_scan_has_a_gradient_in_each_direction(inward, outward):
    m = Model(1)
    xs, start, memory = (
        m.MatMul(m.noise(5, 3), m.weight(3, 4)),
        m.MatMul(m.noise(3), m.weight(3, 4)),
        m.weight(4, 4),
    )

    def step(state, count, x):
        state = m.Tanh(m.Add(m.MatMul(state, memory), x))
        return [state, m.Add(count, 1), m.Mul(m.Mul(state, x), m.real(count))]

    axes = {"scan_input_axes": [1], "scan_output_axes": [2]}
    directions = {"scan_input_directions": [inward], "scan_output_directions": [outward]}
    m.Scan(start, 1, xs, body=subgraph(m, 3, step), num_scan_inputs=1, **axes, **directions)
    last, _, stacked = with_outputs(m, 3)
    check(m, [last, m.Mul(stacked, np.arange(5.0))])


def looping(trips, goes_on):
    m = Model(2)
    start, memory = m.MatMul(m.noise(3), m.weight(3, 4)), m.weight(4, 4)

    def step(trip, condition, state):
        state = m.Tanh(m.Add(m.MatMul(state, memory), m.real(trip)))
        return [goes_on(m, condition, state), state, m.Mul(state, m.real(trip))]

    m.Loop(trips, True, start, body=subgraph(m, 3, step))
    return m, with_outputs(m, 2)


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_a_counted_loop_has_a_gradient(trips):
    check(*looping(trips, lambda m, condition, state: condition))


def test_a_loop_that_may_stop_early_is_refused():
    with pytest.raises(actorflow.Unsupported, match="as many trips as its count"):
        check(*looping(4, lambda m, condition, state: m.Less(m.sum(state), 1.0)))


@pytest.mark.parametrize("seed", range(24))
def test_a_recurrent_layer_has_a_gradient_in_any_form(seed):
    m = Model(seed)
    op, gates = [("RNN", 1), ("GRU", 3), ("LSTM", 4)][seed % 3]
    direction, layout, size = m.pick("forward", "reverse", "bidirectional"), m.pick(0, 1), 3
    count = 2 if direction == "bidirectional" else 1

    def from_samples(*shape):
        x = m.MatMul(m.noise(shape[0], 2), m.weight(2, shape[1]))
        return x if layout else m.Transpose(x, perm=[1, 0, 2])

    optional = [
        lambda: m.weight(count, 2 * gates * size),
        lambda: m.input(m.random.integers(5, size=m.samples).astype("i4")),
        lambda: from_samples(count, size),
        lambda: from_samples(count, size),
        lambda: m.weight(count, 3 * size),
    ][: 5 if op == "LSTM" else 3]
    inputs = [from_samples(4, 2), m.weight(count, gates * size, 2), m.weight(count, gates * size, size)]
    inputs += [make() if m.pick(True, True, False) else "" for make in optional]
    flags = {"GRU": {"linear_before_reset": m.pick(0, 1)}, "LSTM": {"input_forget": m.pick(0, 1)}}
    settings = flags.get(op, {"activations": [m.pick("Tanh", "Relu")] * count}) | m.pick({}, {"clip": 0.9})
    getattr(m, op)(*inputs, hidden_size=size, direction=direction, layout=layout, **settings)
    check(m, with_outputs(m, 3 if op == "LSTM" else 2)[m.pick(0, 0, 1) :])
