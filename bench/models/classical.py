"""Models from scikit-learn, LightGBM and XGBoost, as their own converters export them.

They are fitted to seeded data, whose features the labels depend on. The example inputs are 1,000 other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import skl2onnx
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

from . import Model

FITTED_ROWS, EXAMPLE_ROWS, FEATURES = 3000, 1000, 20
OPSETS = {"": 18, "ai.onnx.ml": 3}
SPECIES = np.array(["ash", "birch", "cedar", "Douglas fir", "épicéa"])
Inputs = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Data:
    rows: Any  # An array or a DataFrame.
    targets: NDArray[Any]

    def inputs(self) -> Inputs:
        rows = self.rows[FITTED_ROWS:]
        if not isinstance(rows, pd.DataFrame):
            return {"X": rows}
        columns = {name: rows[[name]].to_numpy() for name in rows}
        return {
            name: array.astype(str) if array.dtype == object else array for name, array in columns.items()
        }


def classes(count: int, names: bool = False, dtype: str = "f4") -> Data:
    rows, labels = datasets.make_classification(
        FITTED_ROWS + EXAMPLE_ROWS, FEATURES, n_informative=12, n_classes=count, random_state=0
    )
    return Data(rows.astype(dtype), SPECIES[labels] if names else labels)


def amounts() -> Data:
    rows, targets = datasets.make_friedman1(FITTED_ROWS + EXAMPLE_ROWS, FEATURES, noise=1, random_state=0)
    return Data(rows.astype("f4"), targets)


def with_gaps(data: Data) -> Data:
    is_missing = np.random.default_rng(0).random(data.rows.shape) < 0.1
    return Data(np.where(is_missing, np.float32("nan"), data.rows), data.targets)


def with_codes(data: Data) -> Data:
    """The first three columns become categories, numbered in no order."""
    rows = data.rows.copy()
    for column in range(3):
        ranks = np.digitize(rows[:, column], np.quantile(rows[:, column], np.arange(1, 12) / 12))
        rows[:, column] = np.random.default_rng(column).permutation(12)[ranks]
    return Data(rows, data.targets)


def table() -> Data:
    """Columns of floats with gaps, of integers and of strings."""
    data = classes(3, names=True)
    codes = with_codes(data).rows[:, :3].astype("i8")
    floats = {f"size{column}": with_gaps(data).rows[:, column] for column in range(3, 9)}
    words = {"town": np.char.add("town ", codes[:, 0].astype(str)), "kind": SPECIES[codes[:, 1] % 5]}
    return Data(pd.DataFrame({**floats, **words, "floor": codes[:, 2]}), data.targets)


def documents() -> Data:
    """Thirty words each, of which some are likelier in each class."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("aeioubdgklmnrst"), 3 + n % 6)) for n in range(1500)])
    labels = random.integers(3, size=FITTED_ROWS + EXAMPLE_ROWS)
    picks = random.zipf(1.3, (len(labels), 30)) + labels[:, None] * (random.random((len(labels), 30)) < 0.2)
    texts = [" ".join(row).capitalize() + "." for row in words[picks % len(words)]]
    return Data(np.array(texts), SPECIES[labels])


def by_column(words: Any) -> compose.ColumnTransformer:  # noqa: ANN401
    floats = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    return compose.ColumnTransformer(
        [
            ("floats", floats, [f"size{column}" for column in range(3, 9)]),
            ("words", words, ["town", "kind"]),
            ("integers", preprocessing.OneHotEncoder(), ["floor"]),
        ],
        sparse_threshold=0,
    )


def export(model: Model, data: Callable[[], Data], estimator: Any, zipmap: bool = True, **fit: Any) -> None:  # noqa: ANN401
    made = data()
    estimator.fit(made.rows[:FITTED_ROWS], made.targets[:FITTED_ROWS], **fit)
    declared = [("X", FloatTensorType([None, FEATURES]))]
    if isinstance(estimator, lightgbm.LGBMModel):
        proto = onnxmltools.convert_lightgbm(estimator, initial_types=declared, zipmap=zipmap)
    elif isinstance(estimator, xgboost.XGBModel):
        proto = onnxmltools.convert_xgboost(estimator, initial_types=declared)
    else:
        options: dict[Any, Any] = {} if zipmap else {id(estimator): {"zipmap": False}}
        # ONNX Runtime's default locale is not installed everywhere.
        options |= {kind: {"locale": "C.UTF-8"} for kind in (text.CountVectorizer, text.TfidfVectorizer)}
        proto = skl2onnx.to_onnx(estimator, made.rows[:1], options=options, target_opset=OPSETS)
    onnx.save(proto, model.path)
    model.save_inputs(made.inputs())


def maker(data: Callable[[], Data], estimator: Any, **options: Any) -> Callable[[Model], None]:  # noqa: ANN401
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return partial(export, data=data, estimator=estimator.set_params(**seeds), **options)


TWO, THREE, NAMED = partial(classes, 2), partial(classes, 3), partial(classes, 5, names=True)
QUIET = {"verbose": -1, "n_jobs": 1}
CLASSICAL = {
    "decision_tree": maker(NAMED, tree.DecisionTreeClassifier()),
    "random_forest": maker(NAMED, ensemble.RandomForestClassifier()),
    "random_forest_regressor": maker(amounts, ensemble.RandomForestRegressor(50, max_features=0.3)),
    "extra_trees": maker(TWO, ensemble.ExtraTreesClassifier(max_depth=10), zipmap=False),
    "gradient_boosting": maker(TWO, ensemble.GradientBoostingClassifier(max_features=0.3)),
    "hist_gradient_boosting": maker(lambda: with_gaps(amounts()), ensemble.HistGradientBoostingRegressor()),
    "table_forest": maker(
        table,
        make_pipeline(
            by_column(preprocessing.OrdinalEncoder()), ensemble.RandomForestClassifier(max_depth=8)
        ),
    ),
    "lightgbm": maker(lambda: with_gaps(TWO()), lightgbm.LGBMClassifier(**QUIET)),
    "lightgbm_names": maker(NAMED, lightgbm.LGBMClassifier(**QUIET), zipmap=False),
    "lightgbm_categories": maker(
        lambda: with_gaps(with_codes(amounts())),
        lightgbm.LGBMRegressor(**QUIET),
        categorical_feature=[0, 1, 2],
    ),
    "xgboost": maker(lambda: with_gaps(TWO()), xgboost.XGBClassifier(n_jobs=1)),
    "xgboost_classes": maker(THREE, xgboost.XGBClassifier(n_jobs=1)),
    "xgboost_regressor": maker(amounts, xgboost.XGBRegressor(n_jobs=1)),
    "logistic_regression": maker(
        NAMED, make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())
    ),
    "ridge": maker(amounts, make_pipeline(preprocessing.MinMaxScaler(), linear_model.Ridge())),
    "svc": maker(THREE, svm.SVC(), zipmap=False),
    "svr": maker(amounts, svm.SVR()),
    "naive_bayes": maker(NAMED, naive_bayes.GaussianNB()),
    "neighbours": maker(THREE, neighbors.KNeighborsClassifier(), zipmap=False),
    "k_means": maker(THREE, make_pipeline(decomposition.PCA(8), cluster.KMeans(8))),
    "mlp_classifier": maker(THREE, neural_network.MLPClassifier(early_stopping=True, max_iter=50)),
    "table_logistic": maker(
        table,
        make_pipeline(
            by_column(preprocessing.OneHotEncoder(handle_unknown="ignore")), linear_model.LogisticRegression()
        ),
    ),
    "tfidf_logistic": maker(
        documents,
        make_pipeline(text.TfidfVectorizer(ngram_range=(1, 2), min_df=3), linear_model.LogisticRegression()),
    ),
    "counts_bayes": maker(documents, make_pipeline(text.CountVectorizer(), naive_bayes.MultinomialNB())),
}
