"""Times the sklearn_pear on its path for versus.py: one job a line in, one result a line out."""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from common import load
from everyday import LIME_AND_SHAP, pear, split
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import sklearn_pear
from sklearn_pear import PearClassifier, make_agreement_scorer, model_selection
from sklearn_pear.inspection import reason_codes

DATA, LAMBDAS = Path(sys.argv[1]), [0, 0.25, 0.5, 0.75]
IS_CURRENT = hasattr(model_selection, "ConsensusSearchCV")
Result = tuple[float, str]


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def suite_fit(table: str) -> Result:
    X, _, y, _ = split(table, 0)
    return seconds(lambda: pear(table, 0.5, 0).fit(X, y)), ""


def quality(model: Any, X: Any, y: Any) -> str:
    return f"accuracy {model.score(X, y):.3f}, LIME-SHAP {make_agreement_scorer()(model, X):.3f}"


def fit(pair: str) -> Result:
    X, X_test, y, y_test = load(DATA, "California")
    model = PearClassifier(random_state=0, **(LIME_AND_SHAP if pair == "lime-shap" else {}))
    return seconds(lambda: model.fit(X, y)), quality(model, X_test, y_test)


def search(table: str) -> Result:
    X, X_test, y, y_test = load(DATA, table)
    model = PearClassifier(random_state=0, **LIME_AND_SHAP)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    if IS_CURRENT:
        found = model_selection.ConsensusSearchCV(model, lambdas=LAMBDAS, cv=folds)
    else:
        found = GridSearchCV(
            model,
            {"consensus_lambda": LAMBDAS},
            scoring={"task": "accuracy", "agreement": make_agreement_scorer()},
            refit=model_selection.best_agreement_within(0.01, task="task", agreement="agreement"),
            cv=folds,
        )
    took, best = seconds(lambda: found.fit(X, y)), found.best_estimator_
    return took, f"lambda {best.consensus_lambda}, {quality(best, X_test, y_test)}"


def quickstart(_: str) -> Result:
    script = Path(sklearn_pear.__file__).parent.parent / "examples" / "quickstart.py"
    before = os.times()
    subprocess.run([sys.executable, script], check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4]), ""


@cache
def adult() -> tuple[Any, Any]:
    X, X_test, y, _ = load(DATA, "adult")
    return PearClassifier(random_state=0).fit(X, y), X_test


def serve(how: str) -> Result:
    model, X = adult()
    row = X[:1]
    if how == "reason_codes":
        reason_codes(model, row)
        return seconds(lambda: reason_codes(model, row), 10), ""
    if how == "predict_proba" or not IS_CURRENT:
        return seconds(lambda: model.predict_proba(row), 200), ""
    import onnxruntime

    from sklearn_pear.export import onnx_inputs, to_onnx

    graph, options = to_onnx(model), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    error = np.abs(session.run(None, onnx_inputs(graph, X))[1] - model.predict_proba(X)).max()
    feed = onnx_inputs(graph, row)
    return seconds(lambda: session.run(None, feed), 2000), f"largest difference {error:.0e}"


def grow(shape: str) -> Result:
    X = np.random.default_rng(0).standard_normal([int(size) for size in shape.split("x")])
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    return seconds(lambda: PearClassifier(random_state=0).fit(X, y)), ""


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    PearClassifier(max_epochs=1).fit(np.eye(8), np.arange(8) % 2)  # a first fit imports more
    jobs = {job.__name__: job for job in (suite_fit, fit, search, quickstart, serve, grow)}
    for line in sys.stdin:
        name, argument = json.loads(line)
        print(json.dumps(jobs[name](argument)), flush=True)
