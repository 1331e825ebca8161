"""The operators of ONNX Runtime's own domain, against ONNX Runtime."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import actorflow

onnxruntime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)
DEFAULT_DOMAIN = {"SimplifiedLayerNormalization", "LayerNormalization"}
U8, I8, I32, F32 = np.uint8, np.int8, np.int32, np.float32


@dataclass
class Fed:
    """An input of the graph, where a bare array is a constant."""

    array: np.ndarray
    open_axes: tuple[int, ...] = (0,)


class Case:
    def __init__(self, op, *inputs, outputs=(0,), tolerance=2e-5, **attributes):
        self.op, self.inputs, self.attributes, self.tolerance = op, inputs, attributes, tolerance
        self.names = ["" if given is None else f"x{port}" for port, given in enumerate(inputs)]
        self.outputs = [f"y{port}" if port in outputs else "" for port in range(max(outputs) + 1)]
        self.feeds = {name: x.array for name, x in zip(self.names, inputs, strict=True) if isinstance(x, Fed)}

    def model(self, is_open=False):
        domain = "" if self.op in DEFAULT_DOMAIN else "com.microsoft"
        node = helper.make_node(self.op, self.names, self.outputs, "node", domain=domain, **self.attributes)
        graph = helper.make_graph(
            [node], "case", [], [onnx.ValueInfoProto(name=y) for y in self.outputs if y]
        )
        for name, given in zip(self.names, self.inputs, strict=True):
            if isinstance(given, Fed):
                sizes = [
                    None if is_open and i in given.open_axes else n for i, n in enumerate(given.array.shape)
                ]
                dtype = helper.np_dtype_to_tensor_dtype(given.array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, dtype, sizes))
            elif given is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(given), name))
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def check(self, actual, expected):
        for ours, theirs in zip(actual.values(), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            gaps = np.abs(ours.astype("f8") - theirs)
            if theirs.dtype in (U8, I8):  # A tie may fall either way.
                assert gaps.max() <= 1
                assert gaps.mean() < 0.02
            else:
                assert gaps.max() <= self.tolerance * np.abs(theirs).max()


def noise(*shape, dtype=F32):
    return RANDOM.standard_normal(shape).astype(dtype)


def scales(*shape, dtype=F32):
    return RANDOM.uniform(0.01, 0.02, shape).astype(dtype)


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def small_weights(*shape):
    """Of 7 bits, since ONNX Runtime's sums saturate on processors without VNNI."""
    return levels(I8, *shape) // 2


def tokens(*shape, dtype=F32):
    return Fed(noise(*shape, dtype=dtype), (0, 1))


def cache(*shape):
    return Fed(noise(*shape), (0, 2))


def ids(limit, *shape, dtype=I32):
    return Fed(RANDOM.integers(0, limit, shape).astype(dtype), (0, 1))


def quantized(dtype, *shape):
    return Fed(levels(dtype, *shape)), scales()[()], dtype(RANDOM.integers(0, 40))


def qlinear_cases(dtype):
    def x(*shape):
        return quantized(dtype, *shape or (2, 5, 7, 6))

    y, probability = (F32(0.031), dtype(9)), (F32(1 / 256), dtype(np.iinfo(dtype).min))
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    columns, bias = (scales(5), np.zeros(5, I8)), RANDOM.integers(-3000, 3000, 5).astype(I32)
    return [
        Case("QuantizeLinear", Fed(noise(4, 3, 50)), scales(3), levels(dtype, 3), axis=1),
        Case("DequantizeLinear", *x()),
        Case("QLinearAdd", *x(), *x(), *y),
        Case("QLinearAdd", *x(), *x(6), y[0]),
        Case("QLinearMul", *x(), *x(2, 5, 1, 1), *y),
        Case("QLinearSigmoid", *x(), *probability),
        Case("QLinearLeakyRelu", *x(), *y, alpha=0.2),
        Case("QLinearAveragePool", *x(), *y, **window, count_include_pad=1),
        Case("QLinearAveragePool", *x(), *y, **window, channels_last=1, ceil_mode=1),
        Case("QLinearGlobalAveragePool", *x(), *y),
        Case("QLinearGlobalAveragePool", *x(), *y, channels_last=1),
        Case("NhwcMaxPool", x()[0], **window),
        Case("QLinearConcat", *y, *x(), *x(2, 3, 7, 6), *x(), axis=1),
        Case("QLinearSoftmax", *x(), *probability, opset=13, axis=2),
        Case("QLinearSoftmax", *x(), *probability, opset=11, axis=2),
        Case("QLinearWhere", Fed(noise(2, 5, 7, 6) > 0), *x(), *x(), *y),
        Case("QLinearConv", *x(), small_weights(5, 6, 3, 2), *columns, *y, bias, channels_last=1, **window),
        Case("QGemm", *x(30, 8), small_weights(5, 8), *columns, bias, *y, transB=1),
        Case("QGemm", *x(8, 30), small_weights(8, 5), *columns, bias, transA=1, alpha=0.5),
    ]


def lstm(parameters, **attributes):
    directions = parameters[0]
    weights = [small_weights(directions, depth, 32) for depth in (6, 8)]
    quantization = [scales(*parameters), np.zeros(parameters, I8)] * 2
    rest = noise(directions, 64), None, noise(directions, 2, 8), None, None
    # ONNX Runtime also rounds the activations to 8 bits.
    options = {"outputs": (0, 1, 2), "tolerance": 0.03, "hidden_size": 8, **attributes}
    return Case("DynamicQuantizeLSTM", Fed(noise(4, 2, 6)), *weights, *rest, *quantization, **options)


def to_floats(a_scale, b_scale, *rest):
    return Case(
        "MatMulIntegerToFloat", Fed(levels(U8, 2, 3, 8)), small_weights(8, 5), a_scale, b_scale, *rest
    )


DYNAMIC = [
    Case("DynamicQuantizeMatMul", tokens(2, 3, 8), small_weights(8, 5), scales(1)),
    Case("DynamicQuantizeMatMul", tokens(2, 3, 8), levels(U8, 8, 5), scales(5), levels(U8, 5), noise(5)),
    Case("DynamicQuantizeMatMul", tokens(2, 3, 8), levels(U8, 8, 5), scales(5), U8(7)),
    Case("DynamicQuantizeMatMul", tokens(2, 3, 8), small_weights(2, 8, 5), scales(2, 1, 5)),
    to_floats(scales(1), scales(5), U8(3), None, noise(5)),
    to_floats(scales(5), scales(1)),
    lstm((1,)),
    lstm((2, 32), direction="bidirectional"),
]


def n_bits(bits, depth, zero_points=None, groups=None, bias=None, dtype=F32, **options):
    blocks = -(-depth // 32)
    operands = levels(U8, 40, blocks, 4 * bits), scales(40, blocks, dtype=dtype), zero_points
    sizes = {"K": depth, "N": 40, "bits": bits, "block_size": 32}
    return Case("MatMulNBits", tokens(2, 3, depth, dtype=dtype), *operands, groups, bias, **sizes, **options)


def block_gather(table, scale, zero_points=None, indices=((0, -1, 4), (2, 2, 3)), **attributes):
    chosen = Fed(np.array(indices), (0, 1))
    return Case("GatherBlockQuantized", table, chosen, scale, zero_points, block_size=16, **attributes)


BLOCKS = [
    *(n_bits(bits, depth) for bits in (2, 4, 8) for depth in (64, 77)),
    *(n_bits(bits, 96, levels(U8, 40 * -(-3 * bits // 8)), bias=noise(40)) for bits in (2, 4, 8)),
    n_bits(4, 96, np.tile(U8([0x88, 0x08]), 40)),
    n_bits(4, 64, 8 + noise(40, 2)),
    n_bits(4, 64, None, RANDOM.permutation(64).astype(I32) // 32),
    n_bits(4, 77, accuracy_level=4),
    n_bits(8, 64, levels(U8, 40, 2), accuracy_level=4),
    n_bits(4, 64, dtype=np.float16, tolerance=2e-3),
    *(
        Case(
            "MatMulBnb4",
            tokens(2, 3, 21),
            levels(U8, 53),
            scales(7),
            K=21,
            N=5,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    block_gather(levels(ml_dtypes.int4, 5, 40), scales(5, 3)),
    block_gather(levels(ml_dtypes.int4, 5, 40), scales(5, 3), indices=[[5, -6, 1]]),
    block_gather(levels(ml_dtypes.uint4, 5, 33), scales(5, 3), levels(ml_dtypes.uint4, 5, 3)),
    block_gather(levels(ml_dtypes.int4, 40, 5), scales(3, 5), gather_axis=1, quantize_axis=0),
    block_gather(levels(ml_dtypes.int4, 40, 5), scales(3, 5), quantize_axis=0),
    block_gather(levels(U8, 5, 24), scales(5, 3)),
    block_gather(levels(U8, 5, 24), scales(5, 3), levels(U8, 5, 2)),
    block_gather(levels(U8, 5, 32), scales(5, 2), levels(U8, 5, 2), bits=8),
    block_gather(levels(U8, 5, 16), scales(5, 4), bits=2),
]


def fused_conv(*residual, **attributes):
    return Case("FusedConv", Fed(noise(2, 3, 6, 6)), noise(4, 3, 3, 3), noise(4), *residual, **attributes)


def fused_gemm(activation, **attributes):
    return Case(
        "FusedGemm", Fed(noise(3, 8)), noise(5, 8), noise(5), transB=1, activation=activation, **attributes
    )


ACTIVATIONS = [
    fused_conv(activation="Relu", pads=[1, 1, 1, 1], strides=[2, 2]),
    fused_conv(activation="Clip", activation_params=[-1.0, 2.0]),
    fused_conv(activation="LeakyRelu", activation_params=[0.3]),
    fused_conv(Fed(noise(2, 4, 4, 4)), activation="HardSigmoid", activation_params=[0.1, 0.4]),
    fused_gemm("Tanh", alpha=0.2, beta=0.5),
    fused_gemm("Selu", activation_alpha=1.5, activation_gamma=0.5),
    fused_gemm("ScaledTanh", activation_alpha=1.5, activation_beta=0.5),
    fused_gemm("ParametricSoftplus", activation_alpha=1.5, activation_beta=0.5),
    Case("FusedMatMul", tokens(2, 4, 3), tokens(2, 5, 4), transA=1, transB=1, alpha=0.3),
    Case("FusedMatMul", tokens(3, 2, 6, 4), tokens(5, 2, 6, 4), transBatchA=1, transBatchB=1, transB=1),
    Case("FusedMatMul", Fed(noise(4)), noise(4, 5), transA=1),
    Case("Gelu", tokens(2, 3, 8)),
    Case("BiasGelu", tokens(2, 3, 8), noise(8)),
    Case("FastGelu", tokens(2, 3, 8)),
    Case("FastGelu", tokens(2, 3, 8), noise(8)),
    Case("QuickGelu", tokens(2, 3, 8)),
    Case("QuickGelu", tokens(2, 3, 8), alpha=1.0),
]

SHOWN = Fed(I32([[1, 1, 1], [1, 1, 0]]), (0, 1))
TABLES = [(9, 8), (5, 8), (2, 8), (8,), (8,)]
NORMS = [
    Case("LayerNormalization", tokens(2, 3, 8), noise(8), noise(8), epsilon=0.1),
    Case("SimplifiedLayerNormalization", tokens(2, 3, 8), noise(8), epsilon=0.1, axis=-1, stash_type=1),
    Case("SkipLayerNormalization", tokens(2, 3, 8), tokens(1, 3, 8), noise(8)),
    Case(
        "SkipLayerNormalization", tokens(2, 3, 8), tokens(2, 3, 8), *noise(3, 8), outputs=(0, 3), epsilon=0.1
    ),
    Case("SkipSimplifiedLayerNormalization", tokens(2, 3, 8), tokens(2, 3, 8), *noise(2, 8), outputs=(0, 3)),
    Case(
        "EmbedLayerNormalization",
        ids(9, 2, 3),
        ids(2, 2, 3),
        *(noise(*t) for t in TABLES),
        SHOWN,
        outputs=(0, 1, 2),
    ),
    Case(
        "EmbedLayerNormalization",
        ids(9, 2, 3),
        None,
        noise(9, 8),
        noise(5, 8),
        None,
        *noise(2, 8),
        None,
        ids(5, 1, 3),
        outputs=(0, 1),
    ),
    Case(
        "QEmbedLayerNormalization",
        ids(9, 2, 3),
        ids(2, 2, 3),
        *(levels(U8, *t) for t in TABLES),
        SHOWN,
        *scales(5),
        *levels(U8, 5),
        outputs=(0, 1),
    ),
]


def attention(*rest, width=24, **options):
    return Case("Attention", tokens(2, 3, 6), noise(6, width), noise(width), *rest, num_heads=2, **options)


def quantized_attention(scale, zero_point, *past, **options):
    operands = Fed(levels(U8, 2, 3, 6), (0, 1)), small_weights(6, 24), noise(24), F32(0.02), scale
    return Case(
        "QAttention", *operands, None if past else SHOWN, U8(120), zero_point, *past, num_heads=2, **options
    )


def multi_head(*rest, **options):
    return Case("MultiHeadAttention", tokens(2, 3, 8), *rest, num_heads=2, **options)


def angles(count):
    turns = 3 * noise(20, count)
    return np.cos(turns), np.sin(turns)


def grouped(length, ends, held, *rest, is_packed=False, total=None, **options):
    """Six query heads and two key heads, of size 16."""
    batch = len(ends)
    fresh = (
        [tokens(batch, length, 160), None, None]
        if is_packed
        else [tokens(batch, length, width) for width in (96, 32, 32)]
    )
    past = [None if held is None else cache(batch, 2, held, 16) for _ in range(2)]
    lengths = Fed(I32(ends) - 1), Fed(np.array(total or max(ends), I32))
    options = {"num_heads": 6, "kv_num_heads": 2, "outputs": (0, 1, 2), **options}
    return Case("GroupQueryAttention", *fresh, *past, *lengths, *rest, **options)


PAST = Fed(noise(2, 2, 2, 4, 4), (1, 3))
ATTENTIONS = [
    attention(),
    attention(SHOWN, scale=0.3),
    attention(SHOWN, mask_filter_value=-2.0),
    attention(Fed(I32([3, 1]))),
    attention(Fed(I32([3, 2, 1, 0]))),
    attention(Fed(np.tril(np.ones((2, 3, 3), I32)))),
    attention(SHOWN, None, Fed(noise(1, 2, 3, 3)), unidirectional=1),
    attention(None, PAST, unidirectional=1, outputs=(0, 1)),
    attention(width=28, qkv_hidden_sizes=[8, 8, 12]),
    quantized_attention(F32(0.01), None),
    quantized_attention(scales(24), np.zeros(24, I8)),
    quantized_attention(F32(0.01), I8(2), PAST, unidirectional=1, outputs=(0, 1)),
    multi_head(tokens(2, 5, 8), tokens(2, 5, 12), noise(28), Fed(I32([5, 2]))),
    multi_head(tokens(2, 3, 8), tokens(2, 3, 8), None, SHOWN, Fed(noise(2, 1, 3, 3)), scale=0.7),
    multi_head(cache(2, 2, 5, 4), cache(2, 2, 5, 4), noise(24)),
    multi_head(
        tokens(2, 3, 8),
        tokens(2, 3, 8),
        noise(24),
        None,
        None,
        cache(2, 2, 4, 4),
        cache(2, 2, 4, 4),
        unidirectional=1,
        outputs=(0, 1, 2),
    ),
    Case("RotaryEmbedding", tokens(2, 3, 16), ids(20, 2, 3, dtype=np.int64), *angles(4)),
    Case("RotaryEmbedding", cache(2, 2, 3, 8), Fed(np.array([5]), ()), *angles(4), interleaved=1),
    Case(
        "RotaryEmbedding",
        tokens(2, 3, 16),
        Fed(np.array([2]), ()),
        *angles(2),
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    grouped(5, [5, 5], None),
    grouped(5, [5], 0, *angles(8), do_rotary=1, is_packed=True),
    grouped(1, [8, 8], 7, *angles(8), do_rotary=1, rotary_interleaved=1, scale=0.4),
    grouped(1, [8, 3], 7, *angles(8), do_rotary=1),
    grouped(3, [9], 6, *angles(8), do_rotary=1),
    grouped(3, [9], 12),
    grouped(4, [4], 12),
    grouped(3, [9], 6, local_window_size=4),
    grouped(3, [9], 6, local_window_size=4, softcap=0.8),
    grouped(1, [8, 3], 12, softcap=0.8),
    grouped(3, [9], 6, None, None, None, Fed(noise(1, 6, 3, 9))),
]

CASES = [*qlinear_cases(U8), *qlinear_cases(I8), *DYNAMIC, *BLOCKS, *ACTIVATIONS, *NORMS, *ATTENTIONS]


def onnx_runtime_outputs(case):
    return onnxruntime.InferenceSession(case.model(), providers=["CPUExecutionProvider"]).run(
        None, case.feeds
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_matches_onnx_runtime(engine, case):
    expected = onnx_runtime_outputs(case)
    for is_open in (False, True):
        case.check(engine.load(case.model(is_open)).run(case.feeds), expected)


def test_a_prompt_may_be_padded_on_the_right(engine):
    case = grouped(5, [5, 3], 0, *angles(8), do_rotary=1, outputs=(0, 1, 2))
    actual, expected = engine.load(case.model(True)).run(case.feeds)["y0"], onnx_runtime_outputs(case)[0]
    for sample, length in enumerate([5, 3]):
        np.testing.assert_allclose(actual[sample, :length], expected[sample, :length], atol=1e-5)


def gelu(x, op="Gelu"):
    return onnx_runtime_outputs(Case(op, Fed(x)))[0]


def group_norm(x, scale, shift):
    groups = x.reshape(2, -1, 2, 4)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return normal.reshape(x.shape) * scale + shift


def silu(x):
    return x / (1 + np.exp(-x))


def packed_attention(qkv):
    parts = [Fed(qkv[:, :, :, i].reshape(2, 3, 8)) for i in range(3)]
    return onnx_runtime_outputs(Case("MultiHeadAttention", *parts, num_heads=2))[0]


# ONNX Runtime has these only on GPUs.
BY_FORMULA = [
    (Case("BiasAdd", tokens(2, 3, 8), noise(8), tokens(2, 3, 8)), lambda x, bias, skip: x + bias + skip),
    (
        Case("BiasSplitGelu", tokens(2, 3, 8), noise(8)),
        lambda x, b: (x + b)[..., :4] * gelu((x + b)[..., 4:]),
    ),
    (
        Case("GemmFastGelu", tokens(2, 3, 8), noise(8, 5), noise(5)),
        lambda x, w, b: gelu(x @ w + b, "FastGelu"),
    ),
    (Case("GroupNorm", tokens(2, 3, 5, 8), *noise(2, 8), groups=2, activation=0), group_norm),
    (
        Case(
            "SkipGroupNorm",
            tokens(2, 3, 5, 8),
            *noise(2, 8),
            Fed(noise(2, 8)),
            noise(8),
            groups=2,
            activation=1,
        ),
        lambda x, scale, shift, skip, bias: silu(group_norm(x + skip[:, None, None] + bias, scale, shift)),
    ),
    (
        Case("NhwcConv", Fed(noise(2, 3, 2, 8)), noise(5, 3, 2, 8), noise(5)),
        lambda x, w, b: (np.einsum("nhwc,mhwc->nm", x, w) + b)[:, None, None],
    ),
    (Case("MultiHeadAttention", tokens(2, 3, 2, 3, 4), num_heads=2), packed_attention),
]


@pytest.mark.parametrize(("case", "formula"), BY_FORMULA, ids=[case.op for case, _ in BY_FORMULA])
def test_matches_its_formula(engine, case, formula):
    expected = formula(*(x.array if isinstance(x, Fed) else x for x in case.inputs))
    case.check(engine.load(case.model(True)).run(case.feeds), [expected])


FUSED = [attention(SHOWN), multi_head(tokens(2, 3, 8), tokens(2, 3, 8), unidirectional=1), grouped(3, [9], 6)]


@pytest.mark.parametrize("case", FUSED, ids=lambda case: case.op)
def test_attention_takes_the_fused_kernel(engine, case):
    kernel = "attention.cached" if case.op == "GroupQueryAttention" else "attention.blocked"
    assert kernel in str(engine.load(case.model(True)).explain())


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", [*FUSED, n_bits(4, 64), NORMS[3]], ids=lambda case: case.op)
def test_runs_at_a_lower_precision(engine, case, precision):
    actual = engine.load(case.model(True), precision=precision).run(case.feeds)
    for ours, theirs in zip(actual.values(), onnx_runtime_outputs(case), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


def test_a_float16_decoder_keeps_its_cache_in_float16(engine):
    case = grouped(3, [9], 6, *angles(8), do_rotary=1)

    def halved(x):
        if isinstance(x, Fed):
            return Fed(halved(x.array), x.open_axes)
        return x.astype("f2") if x.dtype == F32 else x

    case = Case(case.op, *map(halved, case.inputs), outputs=(0, 1, 2), tolerance=4e-3, **case.attributes)
    case.check(engine.load(case.model(True)).run(case.feeds), onnx_runtime_outputs(case))


UNSUPPORTED = [
    (Case("Gelu", tokens(2, 3), novelty=1), "the attribute 'novelty' is not supported"),
    (Case("Gelu", tokens(2, 3), noise(3)), r"input 1 \('x1'\) is not supported"),
    (Case("QMoE", tokens(2, 3)), "no provider knows the operator com.microsoft::QMoE"),
    (attention(do_rotary=1), "'do_rotary' is supported only at its default"),
    (attention(Fed(np.zeros(8, I32))), "cumulative lengths"),
    (grouped(1, [2], 1, smooth_softmax=1), "smooth_softmax"),
    (grouped(1, [2], 1, None, None, None, None, noise(6)), "the input head_sink"),
    (grouped(1, [2], 1, outputs=(0, 3)), "output 3 is not supported"),
    (n_bits(3, 64), "bits = 3"),
    (fused_gemm("Exp"), "the activation Exp"),
]


@pytest.mark.parametrize(("case", "message"), UNSUPPORTED)
def test_is_refused_by_name(engine, case, message):
    with pytest.raises(actorflow.Unsupported, match=message):
        engine.load(case.model())


def test_lengths_that_do_not_fit_the_cache_fail(engine):
    case = grouped(1, [9], 4)
    with pytest.raises(actorflow.Error, match="cannot end at 9, with 4 in the past"):
        engine.load(case.model(True)).run(case.feeds)
