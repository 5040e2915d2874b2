"""Test loss, agreement and effects on everyday tables. Run it again to resume."""

import time
from itertools import combinations, product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import SAMPLES, SUITE, UNSEEN, pear, split, task_of
from measures import (
    effect_sizes,
    firsts,
    is_riskiest,
    kept_and_grown,
    loss,
    outcome_of,
    pairs,
    risk,
    score,
    threes,
)
from rivals import RIVALS
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from sklearn_pear import explain
from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._rows import Rows
from sklearn_pear._teaching._blend import Blend
from sklearn_pear.explainers import Shap
from sklearn_pear.metrics import pairwise_rank_agreement

PLAIN = "lambda 0"
LAMBDAS = {PLAIN: 0, "defaults": 0.5, "lambda 0.9": 0.9, "top": 0.5}
OPTIONS = {"top": {"consensus_focus": "top"}}
USUAL_RIVALS = ["linear", "boosting"]
TABLES = {"suite": list(SUITE), "unseen": list(UNSEEN), "samples": list(SAMPLES)}
SIX_EXPLAINERS = ("lime", "shap", "grad", "intgrad", "grad_x_input", "smoothgrad")
MOST_ROWS = 100
MOST_CELLS = 3000  # SHAP is slow on a wide table, which therefore gets fewer rows
PACKAGE_SHARE = 0.3  # of those rows, since the real packages are slower still
EXPLAINER_SEED = 12345  # no fit uses it


def agreement(model: Any, X: Any, X_test: Any, outcome: Any, with_packages: bool) -> dict[str, Any]:
    """With the background that the scorers would take from the training rows."""
    n_rows = min(MOST_ROWS, MOST_CELLS // X.shape[1])
    riskiest = X_test[is_riskiest(risk(model, X_test, outcome))][:n_rows]
    background = sample_background(model, Rows.of(X, np.zeros(len(X))), EXPLAINER_SEED)

    def values(rows: Any, explainer: Any, target: Any = None) -> np.ndarray:
        options = {"background": background, "random_state": EXPLAINER_SEED}
        return explain(model, rows, explainer, target=target, **options).values

    reasons = [values(riskiest, name, outcome) for name in ("lime", "shap")]
    six = {name: values(X_test[:n_rows], name) for name in SIX_EXPLAINERS}
    by_pair = [pairwise_rank_agreement(a, b) for a, b in combinations(six.values(), 2)]
    found = {
        **pairs("LIME-SHAP", six["lime"], six["shap"]),
        **firsts("LIME-SHAP", *reasons),
        **threes("LIME-SHAP", *reasons),
        **pairs("Grad-IntGrad", six["grad"], six["intgrad"]),
        "six explainers' pairs": float(np.mean(by_pair)),
        "sizes": effect_sizes(six["shap"]),
    }
    if not with_packages:
        return found
    rows = riskiest[: round(PACKAGE_SHARE * n_rows)]
    by_lime = values(rows, "lime_package", outcome)
    by_shap = values(rows, Shap(backend="shap", method="permutation", n_samples=2), outcome)
    return found | firsts("packages", by_lime, by_shap)


def teachers_loss(teacher: Blend, model: Any, X: Any, y: Any) -> float:
    """A fit throws its teacher away, so this reaches into private parts."""
    fitted = model._model
    expected = teacher.expected(fitted.inputs.read_quietly(X))
    if fitted.task.is_classifier:
        return float(log_loss(y, expected, labels=model.classes_))
    return float(root_mean_squared_error(y, fitted.task.decode(expected)))


def trial(data: Path | None, table: str, seed: int, model: str) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, seed, data)
    is_rival = model in RIVALS
    if is_rival:
        fitted = RIVALS[model](task_of(table), seed)
    else:
        fitted = pear(table, LAMBDAS[model], seed, **OPTIONS.get(model, {}))
    with mock.patch.object(Blend, "expected", autospec=True, side_effect=Blend.expected) as spy:
        start = time.process_time()
        fitted.fit(X, y)
        found = {"seconds": time.process_time() - start}
    found |= {"loss": loss(fitted, X_test, y_test), "score": score(fitted, X_test, y_test)}
    if is_rival:
        return found
    if model == PLAIN:
        found["teacher"] = teachers_loss(spy.call_args.args[0], fitted, X_test, y_test)
    with_packages = model in (PLAIN, "defaults")
    return found | agreement(fitted, X, X_test, outcome_of(fitted, y), with_packages)


def with_kept_effects(results: pd.DataFrame) -> pd.DataFrame:
    plain = results[results.model == PLAIN].set_index(["table", "seed"]).sizes
    fits = results.dropna(subset="sizes")
    found = [kept_and_grown(fit.sizes, plain[fit.table, fit.seed]) for fit in fits.itertuples()]
    return results.join(pd.DataFrame(found, index=fits.index))


def print_results(results: pd.DataFrame) -> None:
    def means(column: str) -> pd.DataFrame:
        return results.pivot_table(column, "table", "model", sort=False)

    losses = means("loss")
    baselines = {"the better of linear and boosting": losses[USUAL_RIVALS].min(axis=1)}
    baselines |= {name: losses[name] for name in ("CatBoost", PLAIN) if name in losses}
    baselines["the teacher"] = means("teacher")[PLAIN]
    summary = {"accuracy or R2": means("score").mean()}
    seconds = means("seconds")
    if "CatBoost" in seconds:
        summary["time over CatBoost"] = seconds.div(seconds["CatBoost"], axis=0).apply(gmean)
    for name, baseline in baselines.items():
        ratios = losses.div(baseline, axis=0)
        print_frame(f"Test loss over that of {name}", ratios)
        summary[f"loss over {name}"] = ratios.apply(gmean)
        summary[f"loss over {name}, worst table"] = ratios.max()
    for column in ("LIME-SHAP pairs", "LIME-SHAP first", "LIME-SHAP three", "kept", "grown"):
        print_frame(column, means(column))
    for column in results.filter(regex="pairs|first|three|kept|grown"):
        summary[column] = means(column).mean()
    same_row = means("LIME-SHAP pairs")
    other_row = means("LIME-SHAP pairs, another row")
    summary["LIME-SHAP pairs beyond another row"] = (
        (same_row - other_row) / (1 - other_row)
    ).mean()
    has_risen = same_row.drop(columns=list(OPTIONS), errors="ignore").diff(axis=1).iloc[:, 1:] > 0
    summary["tables on which pairs rose at every step"] = has_risen.cummin(axis=1).sum()
    summary["kept, worst table"] = means("kept").min()
    summary["grown, worst table"] = means("grown").max()
    print_frame("Summary", pd.DataFrame(summary).T[list(losses)])


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("tables", choices=TABLES)
    parser.add_argument("--data", type=Path, help="the folder of CSV files, for the samples")
    parser.add_argument("--models", nargs="*", default=["CatBoost", "EBM", *list(LAMBDAS)[1:]])
    args = parser.parse_args()
    cases = product(range(args.seeds), TABLES[args.tables], [*USUAL_RIVALS, PLAIN, *args.models])
    jobs = [{"table": table, "seed": seed, "model": model} for seed, table, model in cases]
    print_results(with_kept_effects(run_jobs(trial, jobs, args)))


if __name__ == "__main__":
    main()
