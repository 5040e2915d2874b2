"""Test accuracy against agreement, with default settings. Run it again to resume."""

from itertools import product
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import (
    BUNDLED_TABLES,
    OTHER_TABLES,
    PAPER_TABLES,
    REGRESSIONS,
    background_rows,
    find,
    load,
    make_job_parser,
    print_table,
    real_lime,
    real_shap,
    run_jobs,
)
from sklearn.metrics import log_loss

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._refitting._rivals import make_baselines
from sklearn_pear.inspection import faithfulness, junk_feature_rate
from sklearn_pear.metrics import pairwise_rank_agreement
from sklearn_pear.model_selection import TradeoffDisplay

SLOPES, CONTRIBUTIONS = "trained on Grad-IntGrad", "trained on LIME-SHAP"
BASELINES = ("linear", "gradient boosting", "EBM")
CHECKED = ("grad", "shap")


def make_model(table: str, model: str, consensus_lambda: float | None, seed: int, y: Any) -> Any:
    kind = PearRegressor if table in REGRESSIONS else PearClassifier
    if model == "EBM":
        from interpret.glassbox import ExplainableBoostingClassifier

        # The default of 14 bags takes over 20 minutes on Electricity.
        return ExplainableBoostingClassifier(outer_bags=2, random_state=seed, n_jobs=1)
    if consensus_lambda is None:
        return make_baselines(kind(), y, seed)[model]
    pear = kind(consensus_lambda, random_state=seed)
    if model == CONTRIBUTIONS:
        pear.set_params(explainers=("lime", "shap"), explained_output="probability")
    return pear


def frontier_fit(
    data: Path, table: str, model: str, consensus_lambda: float | None, seed: int
) -> dict[str, Any]:
    X, X_test, y, y_test = load(data, table, seed)
    fitted = make_model(table, model, consensus_lambda, seed, y).fit(X, y)
    result = {"score": fitted.score(X_test, y_test)}
    if table not in REGRESSIONS:
        result["log loss"] = log_loss(y_test, fitted.predict_proba(X_test))
    is_checked = consensus_lambda in (0, 0.5)
    wants_packages = consensus_lambda in (None, 0) or (
        model == CONTRIBUTIONS and consensus_lambda < 0.9
    )
    if table in PAPER_TABLES and wants_packages:
        rows = X_test[:200]
        pair = real_lime(fitted, X, rows, seed), real_shap(fitted, background_rows(X, seed), rows)
        result["lime-shap packages"] = pairwise_rank_agreement(*pair)
        result["another row"] = pairwise_rank_agreement(pair[0], np.roll(pair[1], 1, axis=0))
    if consensus_lambda is None:
        return result
    slopes = [explain(fitted, X_test[:500], e, output="log_odds") for e in ("grad", "intgrad")]
    result["Grad-IntGrad, another row"] = pairwise_rank_agreement(
        slopes[0].values, np.roll(slopes[1].values, 1, axis=0)
    )
    rows = X_test[: 200 if table in PAPER_TABLES else 50]
    result["Grad-IntGrad"] = pairwise_rank_agreement(*slopes)
    result["LIME-SHAP"] = pairwise_rank_agreement(
        *(explain(fitted, rows, e) for e in ("lime", "shap"))
    )
    if table in PAPER_TABLES and is_checked:
        for name in CHECKED:
            result[f"faithfulness {name}"] = faithfulness(fitted, rows, name).score
        textbook = explain(fitted, X_test[:500], "intgrad_x_input", output="log_odds")
        gap = fitted.decision_function(X_test[:500]) - textbook.base_values
        result["IntGrad error"] = float(np.median(np.abs(textbook.values.sum(axis=1) / gap - 1)))
    return result


def frontier_junk(
    data: Path, table: str, model: str, consensus_lambda: float, seed: int
) -> dict[str, Any]:
    X, _, y, _ = load(data, table)
    estimator = make_model(table, model, consensus_lambda, seed, y)
    result = junk_feature_rate(estimator, X, y, CHECKED, random_state=seed)
    return {f"junk {name}": rate for name, rate in result.rate.items()}


def draw(results: pd.DataFrame, agreement: str, model: str, path: Path) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    for ax, table in zip(axes, PAPER_TABLES, strict=True):
        rows = results[results.table == table].rename(
            columns={"score": "task", agreement: "agreement"}
        )
        # Lambda 0 is the start of either curve.
        rows["model"] = rows.model.where(rows.consensus_lambda != 0, model)
        shown = rows[rows.model.isin([model, *BASELINES])].dropna(subset="agreement")
        TradeoffDisplay(shown, task_name="accuracy", agreement_name=agreement).plot(ax)
        for index, name in enumerate(BASELINES, start=1):
            if name not in set(shown.model):  # without gradients, only an accuracy
                accuracy = rows.task[rows.model == name].mean()
                ax.axvline(accuracy, color=f"C{index}", linestyle=":", label=name)
                ax.legend(loc="best", fontsize="small")
        ax.locator_params(axis="x", nbins=6)
        ax.set_title(table)
    figure.savefig(path, dpi=80)


def main() -> None:
    args = make_job_parser(__doc__).parse_args()
    others = [table for table in OTHER_TABLES if find(args.data, table)] + list(BUNDLED_TABLES)

    def jobs(
        tables: Any, models: Any, lambdas: Any, seeds: int = args.seeds
    ) -> list[dict[str, Any]]:
        return [
            {"table": table, "model": model, "consensus_lambda": value, "seed": seed}
            for value, model, table, seed in product(lambdas, models, tables, range(seeds))
        ]

    fits = [
        *jobs(PAPER_TABLES, [SLOPES], [0.0, 0.5, 0.75]),
        *jobs(others, [SLOPES], [0.0, 0.5]),
        *jobs(others, BASELINES[:2], [None]),
        *jobs(PAPER_TABLES, [CONTRIBUTIONS], [0.25, 0.35, 0.5]),
        *jobs(PAPER_TABLES, [SLOPES], [0.25, 0.95]),
        *jobs(PAPER_TABLES, BASELINES, [None], seeds=1),
        *jobs(PAPER_TABLES, [CONTRIBUTIONS], [0.95]),
    ]
    by = ["table", "model", "consensus_lambda"]
    results = run_jobs(frontier_fit, fits, args)
    junk = run_jobs(frontier_junk, jobs(PAPER_TABLES, [SLOPES], [0.0, 0.5]), args)
    results = results.merge(junk, how="left").sort_values(by)
    on_paper = results.table.isin(PAPER_TABLES)
    scores = ["score", "log loss", "Grad-IntGrad", "Grad-IntGrad, another row", "LIME-SHAP"]
    print_table(
        "The paper's tables", results[on_paper], by, [*scores, "lime-shap packages", "another row"]
    )
    print_table("Other tables", results[~on_paper], by, scores)
    checks = [f"{check} {name}" for check in ("faithfulness", "junk") for name in CHECKED]
    print_table("Checks", results.dropna(subset="IntGrad error"), by, [*checks, "IntGrad error"])
    lowest = results[on_paper].dropna(subset="consensus_lambda").groupby("table").score.min()
    print("\nLowest accuracy of any seed at any lambda:", lowest.round(3).to_dict())
    draw(results, "Grad-IntGrad", SLOPES, args.figures / "frontier_slopes.png")
    draw(results, "lime-shap packages", CONTRIBUTIONS, args.figures / "frontier_contributions.png")


if __name__ == "__main__":
    main()
