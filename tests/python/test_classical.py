"""The operators of ai.onnx.ml and those for text, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import actorflow

onnxruntime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)
ML, NAMES = "ai.onnx.ml", ["pine", "ash", "épicéa"]
WORDS = np.array([["ash", "elm", ""], ["épicéa", "pine", "ash"]], object)
TEXTS = np.array(["The quick, brown fox; the END", "", "Ça va très bien", "a  b,c"], object)


def noise(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def floats(count):
    return noise(count).tolist()


def type_of(value):
    if not isinstance(value, dict):
        return helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim
        )
    key, item = next(iter(value.items()))
    codes = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    return helper.make_map_type_proto(codes[type(key)], helper.make_tensor_type_proto(codes[type(item)], []))


class Case:
    def __init__(self, op, *inputs, domain=ML, version=3, **attributes):
        self.op, self.feeds = op, {f"x{port}": value for port, value in enumerate(inputs)}
        outputs = ["y", "z"] if op.endswith("Classifier") or op == "StringSplit" else ["y"]
        node = helper.make_node(op, list(self.feeds), outputs, "node", domain=domain, **attributes)
        declared = [helper.make_value_info(name, type_of(value)) for name, value in self.feeds.items()]
        graph = helper.make_graph([node], "case", declared, [onnx.ValueInfoProto(name=y) for y in outputs])
        opsets = [helper.make_opsetid(*pair) for pair in [("", 21), (ML, version), ("com.microsoft", 1)]]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


X = noise(70, 5)
GAPS = np.where(X > 1, np.float32("nan"), X)
CODES = RANDOM.integers(-1, 4, (9, 3))


def machine(classes, kernel, probabilities=False, **attributes):
    counts, pairs = [30, 7, 50, 1][:classes], classes * (classes - 1) // 2
    return Case(
        "SVMClassifier",
        X,
        classlabels_ints=list(range(10, 10 + classes)),
        vectors_per_class=counts,
        support_vectors=floats(5 * sum(counts)),
        coefficients=floats((classes - 1) * sum(counts)),
        rho=floats(pairs),
        kernel_type=kernel,
        kernel_params=[0.2, 0.5, 3.0],
        **{"prob_a": floats(pairs), "prob_b": floats(pairs)} if probabilities else attributes,
    )


def linear(scores, labels, x=X, **attributes):
    weights = {"coefficients": floats(5 * scores), "intercepts": floats(scores)}
    return Case("LinearClassifier", x, classlabels_strings=NAMES[:labels], **weights, **attributes)


def tokenizer(x=TEXTS, mark=0, mincharnum=1, **attributes):
    settings = {"mark": mark, "mincharnum": mincharnum, "pad_value": "#"}
    return Case("Tokenizer", x, domain="com.microsoft", **settings, **attributes)


def ngrams(mode, skips):
    return Case(
        "TfIdfVectorizer",
        RANDOM.choice(np.array([*NAMES, "elm"], object), (4, 30)),
        domain="",
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=skips,
        pool_strings=["ash", "pine", "ash", "pine", "épicéa", "ash", "pine", "ash", "ash"],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 0, 1, 3, 2],
        weights=floats(5),
    )


SUPPORT = {"n_supports": 9, "support_vectors": floats(45), "coefficients": floats(9), "rho": [0.1]}
CASES = [
    Case("ArrayFeatureExtractor", X, np.array([[4], [0]])),
    Case("ArrayFeatureExtractor", WORDS[1], np.array([2, 2, 0])),
    Case("Binarizer", X, threshold=0.3),
    *(Case("CastMap", {4: 1.5, 0: -2.0}, cast_to=to) for to in ("TO_FLOAT", "TO_INT64")),
    Case("CastMap", {3: 1.5, 1: 7.0}, map_form="SPARSE", max_map=5),
    *(Case("CategoryMapper", x, cats_strings=NAMES, cats_int64s=[3, 0, 1]) for x in (WORDS, CODES)),
    Case("DictVectorizer", {"pine": 2.0, "elm": 3.0, "épicéa": 1.0}, string_vocabulary=NAMES),
    Case("DictVectorizer", {7: 1.0, 2: 3.0}, int64_vocabulary=[7, 5, 2]),
    Case("FeatureVectorizer", CODES, CODES + 1, inputdimensions=[2, 4]),
    Case("Imputer", GAPS, imputed_value_floats=floats(5), replaced_value_float=float("nan")),
    Case("Imputer", CODES, imputed_value_int64s=[9], replaced_value_int64=-1),
    *(Case("LabelEncoder", x, version=1, classes_strings=NAMES) for x in (WORDS, CODES)),
    Case("LabelEncoder", WORDS, keys_strings=NAMES, values_floats=floats(3), default_float=7.0),
    Case("LabelEncoder", GAPS.round(), version=4, keys_floats=[0, np.nan, 1.0], values_strings=NAMES),
    *(linear(3, 3, post_transform=name) for name in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")),
    *(linear(1, 2, post_transform=name) for name in ("NONE", "LOGISTIC")),
    *(linear(2, 2, x) for x in (X[0], X.astype("f8"), X.astype("i8"))),
    Case("LinearRegressor", noise(3, 150), targets=2, coefficients=floats(300), intercepts=floats(2)),
    Case("LinearRegressor", X, coefficients=[0.02] * 5, intercepts=[0.5], post_transform="PROBIT"),
    *(Case("Normalizer", x, norm=norm) for x in (X, CODES * 0, X[0]) for norm in ("MAX", "L1", "L2")),
    Case("OneHotEncoder", WORDS, cats_strings=NAMES),
    *(Case("OneHotEncoder", x, cats_int64s=[2, 0, -1]) for x in (CODES, GAPS)),
    *(Case("Scaler", x, offset=floats(5), scale=floats(5)) for x in (X, X.astype("f8"), X.astype("i4"))),
    *(machine(4, kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    *(machine(classes, "RBF", probabilities=True) for classes in (2, 3, 4)),
    *(machine(2, "RBF", post_transform=name) for name in ("NONE", "LOGISTIC")),
    Case("SVMRegressor", X, coefficients=floats(5), rho=[0.5], kernel_params=[0.0] * 3),
    *(
        Case("SVMRegressor", X, **SUPPORT, kernel_type="RBF", kernel_params=[0.3, 0, 0], one_class=n)
        for n in (0, 1)
    ),
    Case("ZipMap", X[:, :3], classlabels_strings=NAMES),
    Case("ZipMap", X[0], classlabels_int64s=[5, 1, 9, 2, 0]),
    *(tokenizer(tokenexp=r"[a-zA-Z0-9_]+", mincharnum=least, mark=least - 1) for least in (1, 2)),
    *(tokenizer(x, separators=[" ", "[,;]"]) for x in (TEXTS, WORDS, TEXTS[1:2])),
    tokenizer(tokenexp=r"\w\pL+", mincharnum=3),
    tokenizer(tokenexp="."),
    tokenizer(separators=[""], mark=1),
    *(ngrams(mode, skips) for mode in ("TF", "IDF", "TFIDF") for skips in (0, 2)),
    *(
        Case("StringNormalizer", TEXTS, domain="", case_change_action=action, locale=locale)
        for action in ("LOWER", "UPPER")
        for locale in ("C", "C.UTF-8")
    ),
    Case("StringNormalizer", WORDS[1], domain="", stopwords=["ÉPICÉA"], locale="C.UTF-8"),
    Case("StringSplit", TEXTS, domain="", delimiter=",", maxsplit=1),
    *(
        Case("CDist", X.astype(t), noise(67, 5).astype(t), domain="com.microsoft", metric="euclidean")
        for t in "fd"
    ),
    Case("Unique", WORDS, domain=""),
    Case("Cast", np.array([1, 0.1, -1e20, 1e-7, np.nan, -np.inf], "f4"), domain="", to=TensorProto.STRING),
    Case("Cast", np.array([2**63 - 1, -5]), domain="", to=TensorProto.STRING),
    Case("Cast", np.array(["1e-3", " +2.5", "-INF", "nan"], object), domain="", to=TensorProto.FLOAT),
    Case("Cast", np.array([str(2**63 - 1), "-2.7"], object), domain="", to=TensorProto.INT64),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_matches_onnx_runtime(engine, case):
    expected = onnxruntime.InferenceSession(case.model).run(None, case.feeds)
    for ours, theirs in zip(engine.load(case.model).run(case.feeds).values(), expected, strict=True):
        if isinstance(theirs, list):
            assert [list(row.items()) for row in ours] == [list(row.items()) for row in theirs]
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("OneHotEncoder", WORDS, cats_strings=NAMES, zeros=0), '"elm" is not one of its categories'),
        (Case("ArrayFeatureExtractor", X, np.array([5])), "5"),
        (Case("Scaler", X, offset=floats(4), scale=floats(4)), "one for each feature"),
        (Case("ZipMap", X, classlabels_strings=NAMES), "each of its 3 labels"),
        (Case("LabelEncoder", WORDS, keys_strings=NAMES, values_int64s=[1]), "3 keys and 1 values"),
        (linear(3, 3, X[:, :4]), "one for each feature"),
        (Case("SVMRegressor", X, **SUPPORT | {"coefficients": [1.0]}), "a coefficient for each"),
        (tokenizer(tokenexp="("), "not a regular expression"),
        (tokenizer(np.array([b"\xff"], object), tokenexp="a"), "not UTF-8"),
        (Case("Cast", WORDS, domain="", to=TensorProto.FLOAT), '"ash" is not a number'),
    ],
)
def test_bad_input_is_an_error_that_names_the_node(engine, case, message):
    with pytest.raises(actorflow.Error, match=f"'node'.*{message}"):
        engine.load(case.model).run(case.feeds)


@pytest.mark.parametrize(("axis", "is_merged"), [(1, True), (0, False)])
def test_a_scan_of_distances_becomes_one_node(engine, axis, is_merged):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
      main (float[N, 5] x) => (same, y) {{
        same, y = Scan<num_scan_inputs = 1, body = step (rows, point) => (next, squares)
          <int64[1] axes = {{{axis}}}> {{
            next = Identity(rows)
            gaps = Sub(rows, point)  squares = ReduceSumSquare<keepdims = 0>(gaps, axes)
          }}>(x, points) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(points := X[:9] + 1, "points"))
    loaded = engine.load(model.SerializeToString())
    assert ("CDist" in str(loaded.explain())) == is_merged
    same, y = loaded.run({"x": X}).values()
    np.testing.assert_array_equal(same, X)
    np.testing.assert_allclose(y, np.square(X - points[:, None]).sum(axis + 1), rtol=1e-5)
