"""Fits named models on everyday tables, and sums up their loss, agreement and effects."""

import argparse
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import print_frame, run_jobs
from everyday import LIME_AND_SHAP, boosting, linear, pear, split
from measures import contribution_agreement, effect_sizes, kept, loss, score, slope_agreement
from scipy.stats import gmean

from sklearn_pear import explain

RIVALS = ["linear", "boosting"]
PLAIN = "lambda 0"
# By name: lambda, and the other arguments.
NETWORKS = {
    PLAIN: (0, {}),
    "defaults": (0.5, {}),
    "defaults, free": (0.5, {"keep_effects": False}),
    "LIME-SHAP": (0.25, LIME_AND_SHAP),
    "LIME-SHAP, free": (0.25, {**LIME_AND_SHAP, "keep_effects": False}),
    "LIME-SHAP, top": (0.25, {**LIME_AND_SHAP, "consensus_focus": "top"}),
}
SLOPE_ROWS = 500
CONTRIBUTION_ROWS = 100
# SHAP is slow on a wide table, which therefore gets fewer rows.
CONTRIBUTION_CELLS = 2000


def make_model(table: str, model: str, seed: int, **options: Any) -> Any:
    if model == "linear":
        return linear(table)
    if model == "boosting":
        return boosting(table, seed)
    consensus_lambda, own_options = NETWORKS[model]
    return pear(table, consensus_lambda, seed, **own_options, **options)


def trial(data: Path | None, table: str, model: str, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, seed, data)
    fitted = make_model(table, model, seed).fit(X, y)
    result = {"loss": loss(fitted, X_test, y_test), "score": score(fitted, X_test, y_test)}
    if model in RIVALS:
        return result
    rows = X_test[: min(CONTRIBUTION_ROWS, CONTRIBUTION_CELLS // X.shape[1])]
    shap = explain(fitted, rows, "shap").values
    return {
        **result,
        **slope_agreement(fitted, X_test[:SLOPE_ROWS]),
        **contribution_agreement(fitted, rows, shap),
        "sizes": effect_sizes(shap),
    }


def run_trials(
    tables: Iterable[str], networks: Sequence[str], args: argparse.Namespace
) -> pd.DataFrame:
    """The rivals and lambda 0 always run, since the others are measured against them."""
    cases = product(tables, [*RIVALS, PLAIN, *networks], range(args.seeds))
    jobs = [{"table": table, "model": model, "seed": seed} for table, model, seed in cases]
    results = run_jobs(trial, jobs, args)
    plain_sizes = results[results["model"] == PLAIN].set_index(["table", "seed"])["sizes"]
    results["kept"] = [
        np.nan if fit.model in RIVALS else kept(fit.sizes, plain_sizes[fit.table, fit.seed])
        for fit in results.itertuples()
    ]
    return results


def print_trials(title: str, results: pd.DataFrame, by_table: Sequence[str] = ()) -> None:
    def means(column: str) -> pd.DataFrame:
        return results.pivot_table(column, "table", "model", sort=False)

    losses = means("loss")
    ratios = losses.div(losses[RIVALS].min(axis=1), axis=0)
    print_frame(f"{title}: test loss over that of the better rival", ratios)
    for column in by_table:
        print_frame(f"{title}: {column}", means(column))

    summary = {
        "loss, geometric mean": ratios.apply(gmean),
        "loss, worst table": ratios.max(),
        "loss over lambda 0's": losses.div(losses[PLAIN], axis=0).apply(gmean),
    }
    for column in results.filter(regex="^(Grad-IntGrad|LIME-SHAP)"):
        summary[column] = means(column).mean()
    summary["kept, mean"] = means("kept").mean()
    summary["kept, worst table"] = means("kept").min()
    print_frame(f"{title}: summary", pd.DataFrame(summary).T[list(losses)])
