"""The saved background against 1,500 real rows, beside 100 real rows, on the everyday suite.

The error is that of the SHAP values of held-out rows, relative to their size. The miss is the base
value's distance from the mean prediction of the training rows, in spreads of those predictions. Of
several classes, the last is explained. Run nothing beside it.
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from common import print_frame
from everyday import SUITE, is_regression, pear, split
from scipy.special import expit
from threadpoolctl import threadpool_limits

from sklearn_pear import explain
from sklearn_pear.explainers import Shap

REFERENCE_ROWS = 1500
SAMPLED_ROWS = 100
EXPLAINED_CELLS = 200  # in four to ten rows
ORDERS = 1000  # of the columns, at least, so that SHAP's own noise adds little
DRIVER = "a driver in 1% of the rows"


def driver_table(seed: int) -> list[Any]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
    X["alarm"] = 1 * (rng.random(4000) < 0.01)
    y = rng.random(4000) < expit(X.a - X.b / 2 + 6 * X.alarm - 4)
    return [X[:3000], X[3000:], y[:3000], y[3000:]]


def measure(table: str, seed: int, consensus_lambda: float) -> dict[str, float]:
    X, X_test, y, _ = driver_table(seed) if table == DRIVER else split(table, seed)
    model = pear(table, consensus_lambda, seed).fit(X, y)
    predictions = model.predict(X) if is_regression(table) else model.predict_proba(X)[:, -1]
    target = None if is_regression(table) else model.classes_[-1]

    def shap(background: Any) -> Any:
        rows = X_test[: np.clip(EXPLAINED_CELLS // X.shape[1], 4, 10)]
        n_background = model.background_size if background is None else len(background)
        method = Shap(method="permutation", n_samples=max(1, ORDERS // n_background))
        return explain(model, rows, method, target=target, background=background, random_state=0)

    right = shap(X.sample(min(len(X), REFERENCE_ROWS), random_state=seed)).values
    figures = {}
    for name, rows in [("saved", None), ("real", X.sample(SAMPLED_ROWS, random_state=seed + 1))]:
        found = shap(rows)
        figures[f"error, {name}"] = np.linalg.norm(found.values - right) / np.linalg.norm(right)
        miss = abs(found.base_values[0] - predictions.mean())
        figures[f"miss, {name}"] = miss / predictions.std()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=[*SUITE, DRIVER])
    parser.add_argument("--consensus-lambda", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "In X")  # test rows may have new levels
    with threadpool_limits(1):
        found = {each: measure(each, args.seed, args.consensus_lambda) for each in args.tables}
    results = pd.DataFrame(found).T.sort_index(axis=1)
    print_frame("By table", results)
    print_frame("Over the tables", results.agg(["mean", "max"]))


if __name__ == "__main__":
    main()
