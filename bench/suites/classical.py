"""Exports from scikit-learn, LightGBM and XGBoost on 1 and 1,000 rows, against ONNX Runtime at its best."""

from collections.abc import Iterator
from dataclasses import replace

from ..engines import CORES, ONNX_RUNTIME, OURS, Contender
from ..race import Case, best_latencies
from ..report import Table
from . import Options

TREES = """
decision_tree random_forest random_forest_regressor extra_trees gradient_boosting hist_gradient_boosting
table_forest lightgbm lightgbm_names lightgbm_categories xgboost xgboost_classes xgboost_regressor
"""
OTHERS = """
logistic_regression ridge svc svr naive_bayes neighbours k_means mlp_classifier table_logistic
tfidf_logistic counts_bayes
"""
CONTENDERS = [Contender(OURS), *(Contender(ONNX_RUNTIME, {"threads": n}) for n in sorted({1, CORES}))]


def first_rows(case: Case, rows: int) -> Case:
    """Strings become objects, as a DataFrame holds them."""
    inputs = {
        name: x[:rows].astype("O" if x.dtype.kind == "U" else x.dtype) for name, x in case.inputs.items()
    }
    return replace(case, name=f"{case.name}, {rows}", inputs=inputs)


def run(options: Options) -> Iterator[Table]:
    trees, others = Table("Tree ensembles, by rows (us)"), Table("Other classical models, by rows (us)")
    for whole in options.cases(TREES + OTHERS):
        table = trees if whole.name in TREES.split() else others
        for case in (first_rows(whole, 1), first_rows(whole, 1000)):
            times = best_latencies(table, CONTENDERS, case, options.seconds)
            table.compare(case.name, {name: 1e3 * ms for name, ms in times.items()})
    yield from (table for table in (trees, others) if table.rows)
