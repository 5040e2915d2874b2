"""Test loss, agreement and effects on everyday tables. Run it again to resume."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from common import fitted_once, make_job_parser, print_frame, run_jobs
from everyday import SUITE, UNSEEN, pear, split, task_of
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
)
from rivals import RIVALS
from scipy.stats import gmean

from sklearn_pear import explain
from sklearn_pear.explainers import Shap

PLAIN = "lambda 0"
# By name: lambda, and the other arguments.
NETWORKS = {
    PLAIN: (0, {}),
    "defaults": (0.5, {}),
    "lambda 0.75": (0.75, {}),
    "top": (0.5, {"consensus_focus": "top"}),
}
USUAL_RIVALS = ["linear", "boosting"]
TABLES = {"suite": list(SUITE), "unseen": list(UNSEEN), "sharp": ["bike", "Electricity"]}
MOST_ROWS = 60
MOST_CELLS = 1000  # SHAP is slow on a wide table, which therefore gets fewer rows
RISKIEST_SHARE = 0.5  # as many riskiest rows are explained


def agreement(model: Any, X: Any, outcome: Any, with_packages: bool) -> dict[str, Any]:
    n_rows = min(MOST_ROWS, MOST_CELLS // X.shape[1])
    lime, shap = (explain(model, X[:n_rows], name).values for name in ("lime", "shap"))
    grad, intgrad = (explain(model, X[:MOST_ROWS], each).values for each in ("grad", "intgrad"))
    riskiest = X[is_riskiest(risk(model, X, outcome))][: round(RISKIEST_SHARE * n_rows)]

    def first_reasons(name: str, *explainers: Any) -> dict[str, float]:
        return firsts(
            name, *(explain(model, riskiest, e, target=outcome).values for e in explainers)
        )

    found = {
        **pairs("LIME-SHAP", lime, shap),
        **first_reasons("LIME-SHAP", "lime", "shap"),
        **pairs("Grad-IntGrad", grad, intgrad),
        "sizes": effect_sizes(shap),
    }
    if not with_packages:
        return found
    by_shap = Shap(backend="shap", method="permutation", n_samples=2)
    return found | first_reasons("packages", "lime_package", by_shap)


def trial(data: Path | None, table: str, seed: int, model: str) -> dict[str, Any]:
    """The real packages are slow, and so run on the first split alone."""
    X, X_test, y, y_test = split(table, seed, data)
    if model in RIVALS:
        rival = RIVALS[model](task_of(table), seed)
        fitted = fitted_once(f"suite-{table}-{model}-{seed}", rival, X, y)
    else:
        consensus_lambda, options = NETWORKS[model]
        fitted = pear(table, consensus_lambda, seed, **options).fit(X, y)
    found = {"loss": loss(fitted, X_test, y_test), "score": score(fitted, X_test, y_test)}
    if model in RIVALS:
        return found
    with_packages = seed == 0 and model != "lambda 0.75"
    return found | agreement(fitted, X_test, outcome_of(fitted, y), with_packages)


def with_kept_effects(results: pd.DataFrame) -> pd.DataFrame:
    plain = results[results.model == PLAIN].set_index(["table", "seed"]).sizes
    fits = results.dropna(subset="sizes")
    found = [kept_and_grown(fit.sizes, plain[fit.table, fit.seed]) for fit in fits.itertuples()]
    return results.join(pd.DataFrame(found, index=fits.index))


def print_results(results: pd.DataFrame) -> None:
    def means(column: str) -> pd.DataFrame:
        return results.pivot_table(column, "table", "model", sort=False)

    losses = means("loss")
    ratios = losses.div(losses[USUAL_RIVALS].min(axis=1), axis=0)
    over_plain = losses.div(losses[PLAIN], axis=0)
    print_frame("Test loss over the better of a linear model's and boosting's", ratios)
    for column in ("LIME-SHAP pairs", "LIME-SHAP first", "kept", "grown"):
        print_frame(column, means(column))
    gains = means("LIME-SHAP pairs").sub(means("LIME-SHAP pairs")[PLAIN], axis=0)
    summary = {
        "loss": ratios.apply(gmean),
        "loss, worst table": ratios.max(),
        "loss over lambda 0's": over_plain.apply(gmean),
        "loss over lambda 0's, worst table": over_plain.max(),
        "accuracy or R2": means("score").mean(),
        "tables on which LIME-SHAP pairs rise": (gains > 0).sum(),
    }
    for column in results.filter(regex="pairs|first|kept|grown"):
        summary[column] = means(column).mean()
    summary["kept, worst table"] = means("kept").min()
    summary["grown, worst table"] = means("grown").max()
    print_frame("Summary", pd.DataFrame(summary).T[list(losses)])


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("tables", choices=TABLES)
    parser.add_argument("--data", type=Path, help="the folder of CSV files, for the sharp tables")
    parser.add_argument("--models", nargs="*", default=["CatBoost", "EBM", *list(NETWORKS)[1:]])
    args = parser.parse_args()
    cases = product(range(args.seeds), TABLES[args.tables], [*USUAL_RIVALS, PLAIN, *args.models])
    jobs = [{"table": table, "seed": seed, "model": model} for seed, table, model in cases]
    print_results(with_kept_effects(run_jobs(trial, jobs, args)))


if __name__ == "__main__":
    main()
