"""Times the sklearn_pear on its path: one job a line in, one result a line out."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from common import background_rows, load
from everyday import LIME_AND_SHAP, pear, split
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from sklearn_pear import PearClassifier, explain
from sklearn_pear.inspection import reason_codes
from sklearn_pear.model_selection import ConsensusSearchCV

DATA = Path(sys.argv[1])
Result = dict[str, Any]


def timed(work: Callable[[], Any], repeats: int = 1) -> Result:
    wall = time.perf_counter()
    cpu = time.process_time()
    for _ in range(repeats):
        work()
    return {
        "wall": (time.perf_counter() - wall) / repeats,
        "cpu": (time.process_time() - cpu) / repeats,
    }


def small_fit() -> Result:
    X, y = load_breast_cancer(return_X_y=True)
    return timed(lambda: PearClassifier(random_state=0).fit(X[:, :10], y))


def random_fit(n_rows: int, n_columns: int, options: dict[str, Any]) -> Result:
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    return timed(lambda: PearClassifier(random_state=0, **options).fit(X, y))


def suite_fit(table: str) -> Result:
    X, _, y, _ = split(table, 0)
    return timed(lambda: pear(table, 0.5, 0).fit(X, y))


def search(table: str) -> Result:
    X, _, y, _ = load(DATA, table)
    model = PearClassifier(random_state=0, **LIME_AND_SHAP)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    found = ConsensusSearchCV(model, lambdas=[0, 0.25, 0.5, 0.75], cv=folds)
    return timed(lambda: found.fit(X, y))


@cache
def served() -> tuple[PearClassifier, Any]:
    """A network of the default size for a large table. Its quality does not change its speed."""
    X, X_test, y, _ = load(DATA, "adult")
    model = PearClassifier(0, teacher=None, max_epochs=1, random_state=0)
    return model.fit(X, y), X_test


def shap(n_rows: int) -> Result:
    model, X = served()
    return timed(lambda: explain(model, X[:n_rows], "shap"))


def predict(n_rows: int, repeats: int) -> Result:
    model, X = served()
    rows = X.sample(n_rows, replace=True, random_state=0)
    return timed(lambda: model.predict_proba(rows), repeats)


def reasons() -> Result:
    model, X = served()
    reason_codes(model, X[:1])
    return timed(lambda: reason_codes(model, X[:1]), 20)


def choice(name: str, n_rows: int) -> Result:
    """A fit on California, and then explanations of 1,000 rows in the model's usual way."""
    from interpret.glassbox import ExplainableBoostingClassifier
    from shap import TreeExplainer

    X, X_test, y, y_test = load(DATA, "California")
    chosen = np.random.default_rng(0).permutation(len(X))[:n_rows]
    X = X[chosen]
    y = y[chosen]
    rows = X_test[:1000]

    def tree_shap(model: Any) -> Any:
        explainer = TreeExplainer(model, background_rows(X, 0), model_output="probability")
        return explainer.shap_values(rows, check_additivity=False)

    model, explain_rows = {
        "Pear": (PearClassifier(), lambda model: explain(model, rows, "shap")),
        "boosting": (HistGradientBoostingClassifier(max_iter=500, early_stopping=True), tree_shap),
        "EBM": (ExplainableBoostingClassifier(n_jobs=-1), lambda model: model.eval_terms(rows)),
    }[name]
    model.set_params(random_state=0)
    fit = timed(lambda: model.fit(X, y))["wall"]
    explanations = timed(lambda: explain_rows(model))["wall"]
    loss = log_loss(y_test, model.predict_proba(X_test))
    return {"fit": fit, "explanations": explanations, "loss": loss}


JOBS = (small_fit, random_fit, suite_fit, search, shap, predict, reasons, choice)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    PearClassifier(max_epochs=1).fit(np.eye(8), np.arange(8) % 2)  # a first fit imports more
    by_name = {job.__name__: job for job in JOBS}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(by_name[name](*arguments)), flush=True)
