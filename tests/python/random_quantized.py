"""Seeded quantised graphs, each held bit for bit to its nodes run one at a time.

Scales are powers of two and sums are short, so float32 evaluates a graph exactly, in any order.
For a long run: python tests/python/random_quantized.py FIRST_SEED COUNT
"""

import math
import sys

import numpy as np
from onnx import helper, numpy_helper

import actorflow

ENGINES = {threads: actorflow.Engine(threads) for threads in (1, 2)}
PASSES = ["simplify", "propose-fusions"]
OPSETS = [helper.make_opsetid("", 21)]
WIDTHS = (1, 2, 3, 4, 5, 8, 16, 17, 24, 32, 33, 48, 64, 70)


def span(x):
    """The bits from the lowest one that any element sets to the highest."""
    x = np.abs(x[x != 0].astype("f8"))
    if not x.size:
        return 0
    fractions, exponents = np.frexp(x)
    digits = np.ldexp(fractions, 53).astype("i8")
    return int(exponents.max() - (np.log2(digits & -digits) + exponents - 53).min())


def to_onnx(nodes, inputs, outputs, constants, open_batch=False):
    def described(name, x):
        shape = [None, *x.shape[1:]] if open_batch else x.shape
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    graph = helper.make_graph(
        nodes,
        "random",
        [described(name, x) for name, x in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=10).SerializeToString()


class Graph:
    """Collects nodes, and runs each as it is added. Operators are its methods: `g.Add(a, b)`."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.values = [], [], [], {}
        self.floats, self.roundings = [], {}
        self.usual_type = self.pick("u1", "i1")

    def __getattr__(self, op):
        def add(*inputs, outputs=None, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            results = [f"{op}_{len(self.nodes)}_{i}" for i in range(outputs or 1)]
            self.nodes.append(helper.make_node(op, names, results, f"{op}_{len(self.nodes)}", **attributes))
            fed = {name: self.values[name] for name in names if name}
            if op == "Conv":  # Winograd's transforms would round.
                fed = {name: x.astype("f8") for name, x in fed.items()}
            for name, y in ENGINES[1].load(to_onnx(self.nodes[-1:], fed, results, {})).run(fed).items():
                self.values[name] = y.astype("f4") if op == "Conv" else y
            return results if outputs else results[0]

        return add

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, x):
        return self.values[x].shape

    def constant(self, value):
        value = np.asarray(value)
        self.constants.append(name := f"constant_{len(self.constants)}")
        self.values[name] = value.astype("f4") if value.dtype.kind == "f" else value
        return name

    def input(self, shape):
        self.inputs.append(name := f"input_{len(self.inputs)}")
        if self.chance(0.15):
            self.values[name] = self.integers(self.usual_type, shape)
            return self.DequantizeLinear(name, 1 / 16, self.integers(self.usual_type))
        self.values[name] = self.random.integers(-256, 256, shape).astype("f4") / 32
        return name

    def integers(self, dtype, shape=()):
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def grid(self, x):
        """A scale and a zero point that about fit the tensor. Some clip it, and some waste levels."""
        dtype = self.usual_type if self.chance(0.85) else self.pick("u1", "i1")
        largest = float(np.abs(self.values[x]).max(initial=0)) or 1
        scale = 2.0 ** (math.ceil(math.log2(largest)) - self.pick(5, 6, 7, 7, 7, 8, 9))
        level = self.pick(
            0, 128, 128, 128, int(self.random.integers(256)), int(self.random.integers(96, 160))
        )
        return scale, np.array(level + np.iinfo(dtype).min, dtype)

    def quantized(self, x):
        """Integers for a tensor, with their scale and zero point."""
        if x in self.roundings and self.chance(0.8):
            return self.roundings[x]
        grid = self.grid(x)
        if self.roundings and self.chance(0.2):
            grid = list(self.roundings.values())[-1][1:]
        self.roundings[x] = self.QuantizeLinear(x, *grid), *grid
        return self.roundings[x]

    def dequantized(self, integers, scale, zero):
        is_default = zero.dtype == "u1" and zero == 0 and self.chance(0.5)
        if self.chance(0.05):  # PyTorch exports both of these.
            lowest, highest = np.sort(self.integers(zero.dtype, 2))
            integers = self.Clip(integers, self.pick("", lowest), highest)
        if self.chance(0.05):
            integers = self.Cast(integers, to=helper.np_dtype_to_tensor_dtype(zero.dtype))
        y = self.DequantizeLinear(integers, scale, *([] if is_default else [zero]))
        self.roundings[y] = integers, scale, zero
        return y

    def rounded(self, x):
        if self.chance(0.04) and len(self.shape(x)) > 1:
            scale, zero = self.grid(x)
            grid = (
                scale * 2.0 ** self.random.integers(2, size=self.shape(x)[1]),
                np.full(self.shape(x)[1], zero),
            )
            return self.DequantizeLinear(self.QuantizeLinear(x, *grid, axis=1), *grid, axis=1)
        integers, scale, zero = self.quantized(x)
        if self.chance(0.04):
            scale, zero = self.pick((scale * 2, zero), (scale, self.integers(zero.dtype)))
        return self.dequantized(integers, scale, zero)

    def narrow(self, x, bits=9):
        while span(self.values[x]) > bits:
            x = self.rounded(x)
        return x

    def integer_weight(self, shape, axis):
        dtype = self.pick("i1", "i1", "u1")
        channels = (shape[axis],) if self.chance(0.5) else ()
        zero = np.full(channels, 128 if dtype == "u1" else 0, dtype)
        if self.chance(0.25):
            zero = self.integers(dtype, channels)
        return self.integers(dtype, shape), 2.0 ** self.random.integers(-8, -6, channels), zero

    def weight(self, shape, axis):
        integers, scale, zero = self.integer_weight(shape, axis)
        if self.chance(0.08):
            return self.constant(self.integers("i1", shape) / 128)
        if self.chance(0.2):  # Training with quantisation leaves the weights as floats.
            integers = self.QuantizeLinear(self.integers("i1", shape) / 128, scale, zero, axis=axis)
        return self.DequantizeLinear(integers, scale, zero, axis=axis)

    def step(self, x):
        """About a hundredth of the tensor's range."""
        return 2.0 ** (math.ceil(math.log2(float(np.abs(self.values[x]).max(initial=0)) or 1)) - 7)

    def bias(self, x, shape):
        integers = self.random.integers(-2000, 2000, shape).astype("i4")
        scale = self.step(x) / 64
        return self.DequantizeLinear(integers, scale) if self.chance(0.7) else self.constant(integers * scale)

    def partner(self, x):
        """A tensor that broadcasts to x, and that float32 can add to it or multiply by it exactly."""
        shape = self.shape(x)
        others = [
            y for y in self.floats if self.shape(y) == shape and 1 / 16 <= self.step(y) / self.step(x) <= 16
        ]
        if others and self.chance(0.7):
            return self.narrow(self.pick(*others))
        if len(shape) > 2 and self.chance(0.3):
            return self.narrow(self.GlobalMaxPool(x))
        shape = [size if axis and self.chance(0.6) else 1 for axis, size in enumerate(shape)]
        integers = self.integers("i1", shape[self.random.integers(len(shape) + 1) :])
        return (
            self.DequantizeLinear(integers, self.step(x))
            if self.chance(0.6)
            else self.constant(integers * self.step(x))
        )


def window(g, sizes, dilates=True):
    """The attributes of a window that fits."""
    kernel = [g.pick(1, 2, 3, 3, 5) for _ in sizes] if g.chance(0.3) else [g.pick(1, 3)] * len(sizes)
    dilation = g.pick(1, 1, 1, 1, 2) if dilates else 1
    pads = [int(g.random.integers(k)) if g.chance(0.3) else k // 2 for k in kernel * 2]
    for axis, size in enumerate(sizes):
        if size + pads[axis] + pads[axis + len(sizes)] <= (kernel[axis] - 1) * dilation or size < dilation:
            kernel[axis], pads[axis], pads[axis + len(sizes)] = 1, 0, 0
    strides = [g.pick(1, 2, 3) for _ in sizes] if g.chance(0.15) else [g.pick(1, 1, 1, 2)] * len(sizes)
    return {"kernel_shape": kernel, "pads": pads, "strides": strides, "dilations": [dilation] * len(sizes)}


def scaled(g, sums, *scales):
    return g.Mul(g.Cast(sums, to=1), math.prod(scales))


def convolution(g, x):
    if len(g.shape(x)) < 3 or g.shape(x)[1] > 80:
        return None
    channels, *sizes = g.shape(x)[1:]
    group = g.pick(1, 1, channels, g.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
    filters = g.pick(channels, g.pick(*WIDTHS) if group == 1 else group * g.pick(1, 1, 2, 3))
    attributes = window(g, sizes) | {"group": group}
    shape = (filters, channels // group, *attributes["kernel_shape"])
    form = g.random.random()
    if form < 0.1:
        x, scale, zero = g.quantized(x)
        grid = scale * g.pick(2, 4, 8), g.integers(zero.dtype)
        bias = g.random.integers(-2000, 2000, filters).astype("i4")
        return g.dequantized(
            g.QLinearConv(x, scale, zero, *g.integer_weight(shape, 0), *grid, bias, **attributes), *grid
        )
    if form < 0.15:
        (x, scale, zero), (w, w_scale, w_zero) = g.quantized(x), g.integer_weight(shape, 0)
        return scaled(
            g, g.ConvInteger(x, w, zero, w_zero, **attributes), scale, w_scale.reshape(-1, *[1] * len(sizes))
        )
    x = g.narrow(x)
    bias = [g.bias(x, filters)] if g.chance(0.7) else []
    if form < 0.2 and math.prod(sizes) < 100:
        stride = g.pick(1, 2, 2, 3)
        weight = g.weight((channels, filters, *[stride * g.pick(1, 2)] * len(sizes)), g.pick(0, 1, 1, 1))
        pads = [g.pick(0, 1) if size > 2 else 0 for size in sizes * 2]
        return g.ConvTranspose(x, weight, *bias, strides=[stride] * len(sizes), pads=pads)
    if form < 0.25 and math.prod(sizes) < 100:
        weight = g.weight((channels, filters // group, *shape[2:]), 1)
        return g.ConvTranspose(x, weight, *bias, **attributes | {"pads": [0, 0] * len(sizes)})
    return g.Conv(x, g.weight(shape, 0), *bias, **attributes)


def product(g, x):
    depth, columns = g.shape(x)[-1], g.pick(*WIDTHS)
    if depth > 300 or len(g.shape(x)) < 2:
        return None
    form = g.random.random()
    if form < 0.1:
        x, scale, zero = g.quantized(x)
        grid = scale * g.pick(2, 4, 8), g.integers(zero.dtype)
        return g.dequantized(
            g.QLinearMatMul(x, scale, zero, *g.integer_weight((depth, columns), 1), *grid), *grid
        )
    if form < 0.2:
        (x, scale, zero), (w, w_scale, w_zero) = g.quantized(x), g.integer_weight((depth, columns), 1)
        return scaled(g, g.MatMulInteger(x, w, zero, w_zero), scale, w_scale)
    x = g.narrow(x)
    rank = len(g.shape(x))
    if form < 0.27 and rank > 2:
        return g.MatMul(x, g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2]))
    if form < 0.34 and rank > 2 and g.shape(x)[-2] < 300:
        return g.MatMul(g.weight((columns, g.shape(x)[-2]), 0), x)
    if form < 0.41:
        scales = 2.0 ** g.random.integers(-8, -6, (-(-depth // 16), columns))
        return g.MatMul(
            x, g.DequantizeLinear(g.integers("i1", (depth, columns)), scales, axis=0, block_size=16)
        )
    axis = int(g.chance(0.9))  # Some scales run along the sum.
    if rank == 2 and g.chance(0.7):
        transposed = g.pick(0, 1)
        weight = g.weight((columns, depth), 1 - axis) if transposed else g.weight((depth, columns), axis)
        bias = [g.bias(x, g.pick((columns,), (1, columns), (1,)))] if g.chance(0.7) else []
        return g.Gemm(
            x, weight, *bias, transB=transposed, alpha=g.pick(1.0, 1.0, 0.5, -1.0), beta=g.pick(1.0, 1.0, 2.0)
        )
    y = g.MatMul(x, g.weight((depth, columns), axis))
    return g.Add(y, g.bias(x, columns)) if g.chance(0.5) else y


def unary(g, x):
    step = g.step(x)
    return g.pick(
        lambda: g.Relu(x),
        lambda: g.Relu(x),
        lambda: g.Clip(x, step * g.pick(0, 0, -20.25, 3.5), step * g.pick(24, 60.5, 500)),
        lambda: g.LeakyRelu(x, alpha=0.25),
        lambda: g.Mul(x, g.pick(0.5, 2.0, -1.0, -0.25)),
        lambda: getattr(g, g.pick("Neg", "Abs", "Identity", "Floor", "Sign"))(x),
    )()


def binary(g, x):
    x = x if span(g.values[x]) < 20 and g.chance(0.5) else g.narrow(x)
    other = g.partner(x)
    op = g.pick("Add", "Add", "Add", "Sub", "Mul", "Max", "Min", "PRelu", "Where")
    if op in ("Mul", "PRelu"):
        x = g.narrow(x)
    if op == "Where":
        return g.Where(g.Greater(x, other), other, x)
    return getattr(g, op)(*((x, other) if op == "PRelu" or g.chance(0.5) else (other, x)))


def pool(g, x):
    sizes = g.shape(x)[2:]
    if not sizes:
        return None
    if g.chance(0.5):
        return g.MaxPool(x, **window(g, sizes, dilates=False))
    if min(sizes) > 1 and g.chance(0.6):
        twos = [2] * len(sizes)
        return g.AveragePool(
            g.narrow(x),
            kernel_shape=twos,
            strides=twos,
            pads=[g.pick(0, 1)] * 2 * len(sizes),
            count_include_pad=g.pick(0, 1),
        )
    if math.prod(sizes).bit_count() == 1:
        return g.GlobalAveragePool(g.narrow(x))
    return getattr(g, g.pick("ReduceMax", "ReduceMin", "ReduceSum"))(
        g.narrow(x), [g.pick(1, -1)], keepdims=g.pick(0, 1)
    )


def moved(g, x):
    """An operator that only moves elements, and leaves the batch first."""
    shape = g.shape(x)
    rank = len(shape)
    axis = int(g.random.integers(1, rank))
    size = shape[axis]
    pads = [0] * 2 * rank
    pads[axis], pads[axis + rank] = g.pick(0, 1, 2), g.pick(0, 1)
    fill = [g.values[x].dtype.type(g.pick(0, 1, 3))] if g.chance(0.5) else []
    choices = [
        lambda: g.Transpose(x, perm=[0, *(1 + g.random.permutation(rank - 1)).tolist()]),
        lambda: g.Slice(x, [int(g.random.integers(size))], [size], [axis], [g.pick(1, 1, 2)]),
        lambda: g.Gather(x, g.random.integers(-size, size, g.pick(1, 3, size)), axis=axis),
        lambda: g.Pad(x, pads, *fill, mode=g.pick("constant", "constant", "edge")),
        lambda: g.Reshape(x, g.pick([0, -1], [0, 0, -1], [0, -1, shape[-1]], [0, 0, 1, -1])),
        lambda: g.Flatten(x),
        lambda: g.Tile(x, [2 if a == axis else 1 for a in range(rank)]),
    ]
    if size > 1:
        choices.append(lambda: g.Split(x, [size // 2, size - size // 2], axis=axis, outputs=2))
    if rank == 4:
        choices.append(lambda: g.Resize(x, "", [1.0, 1.0, 2.0, g.pick(1.0, 2.0)], mode="nearest"))
    if rank == 4 and shape[1] % 4 == 0:
        choices.append(lambda: g.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD")))
        split = [0, 2, shape[1] // 2, *shape[2:]]
        choices.append(
            lambda: g.Reshape(g.Transpose(g.Reshape(x, split), perm=[0, 2, 1, 3, 4]), [0, *shape[1:]])
        )
    return g.pick(*choices)()


def movement(g, x):
    if g.chance(0.8):
        return moved(g, x)
    integers, *grid = g.quantized(x)
    parts = moved(g, integers)
    return [g.dequantized(part, *grid) for part in ([parts] if isinstance(parts, str) else parts)]


def interpolation(g, x):
    if len(g.shape(x)) == 4:
        return g.Resize(g.narrow(x), "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    return None


def concatenation(g, x):
    axis = 1 if g.chance(0.7) else int(g.random.integers(1, len(g.shape(x))))
    rest = np.delete(g.shape(x), axis).tolist()
    others = [
        y
        for y in g.floats
        if len(g.shape(y)) == len(rest) + 1 and np.delete(g.shape(y), axis).tolist() == rest
    ]
    return g.Concat(x, *(g.pick(x, *others) for _ in range(g.pick(0, 1, 1, 2))), axis=axis)


LAYERS = (
    [convolution] * 7 + [product, unary, binary, movement] * 3 + [pool, concatenation] * 2 + [interpolation]
)


def random_graph(seed):
    """A graph, and the names of its outputs. What no output reads is left dangling."""
    g = Graph(seed)
    sizes = [g.pick(1, 2, 4, 5, 7, 8, 13, 20) for _ in range(g.pick(0, 1, 2, 2, 2, 2))]
    shape = (g.pick(1, 1, 2, 3), g.pick(*WIDTHS), *sizes)
    rounds = g.pick(0.5, 0.8, 1)
    for _ in range(g.pick(1, 1, 2)):
        x = g.input(shape)
        g.floats.append(g.rounded(x) if g.chance(0.9) else x)
    for _ in range(g.random.integers(2, 14)):
        x = g.floats[-1] if g.chance(0.75) else g.pick(*g.floats)
        if g.values[x].size > 30_000:
            continue
        results = g.pick(*LAYERS)(g, x) or []
        for y in [results] if isinstance(results, str) else results:
            y = g.Relu(y) if g.chance(0.15) else y
            while g.chance(rounds if y not in g.roundings else 0.08):
                y = g.rounded(y)
                if y not in g.roundings:
                    break
            g.floats.append(y)
    computed = [name for node in g.nodes for name in node.output]
    outputs = (
        [name for name in computed if g.chance(0.03)] + [y for y in g.floats if g.chance(0.1)] + g.floats[-1:]
    )
    return g, list(dict.fromkeys(outputs))


def check(seed):
    g, outputs = random_graph(seed)
    inputs, constants = ({name: g.values[name] for name in names} for names in (g.inputs, g.constants))
    model = to_onnx(g.nodes, inputs, outputs, constants, open_batch=g.chance(0.3))
    for options in ({}, {"disabled_passes": PASSES}):
        loaded = ENGINES[2 if seed % 4 == 0 else 1].load(model, **options)
        results = loaded.run(inputs)
        if "winograd" in str(loaded.explain()):  # Its transforms round.
            continue
        for name in outputs:
            np.testing.assert_array_equal(
                results[name], g.values[name], f"{name}, seed {seed}, {options}", strict=True
            )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, actorflow.Error) as error:
            print(seed, " ".join(str(error).split())[:300], flush=True)
