"""Test accuracy against agreement and kept effects, as lambda rises. Run it again to resume."""

from itertools import product
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import (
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
from everyday import LIME_AND_SHAP
from measures import agreement, effect_sizes, kept, slope_agreement
from sklearn.metrics import log_loss

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear.inspection import faithfulness, junk_feature_rate
from sklearn_pear.model_selection import TradeoffDisplay

SLOPES = "Grad-IntGrad"
CONTRIBUTIONS = "LIME-SHAP"
FREE = ", keep_effects=False"
TOP = ", top"
BASELINES = ("linear", "gradient boosting", "EBM")
CHECKED = ("grad", "shap")


def make_model(table: str, model: str, consensus_lambda: float | None, seed: int) -> Any:
    kind = PearRegressor if table in REGRESSIONS else PearClassifier
    if model == "EBM":
        from interpret.glassbox import ExplainableBoostingClassifier

        # The default of 14 bags takes over 20 minutes on Electricity.
        return ExplainableBoostingClassifier(outer_bags=2, random_state=seed, n_jobs=1)
    if consensus_lambda is None:
        return make_rivals(kind(), seed)[model]
    pear = kind(consensus_lambda, keep_effects=FREE not in model, random_state=seed)
    if model.startswith(CONTRIBUTIONS):
        pear.set_params(**LIME_AND_SHAP)
    if model.endswith(TOP):
        pear.set_params(consensus_focus="top")
    return pear


def frontier_fit(
    data: Path, table: str, model: str, consensus_lambda: float | None, seed: int
) -> dict[str, Any]:
    X, X_test, y, y_test = load(data, table, seed)
    fitted = make_model(table, model, consensus_lambda, seed).fit(X, y)
    result = {"score": fitted.score(X_test, y_test)}
    if table not in REGRESSIONS:
        result["log loss"] = log_loss(y_test, fitted.predict_proba(X_test))
    rows = X_test[: 200 if table in PAPER_TABLES else 30]
    if table in PAPER_TABLES and (not consensus_lambda or model.startswith(CONTRIBUTIONS)):
        by_lime = real_lime(fitted, X, rows, seed)
        by_shap = real_shap(fitted, background_rows(X, seed), rows)
        result |= agreement("lime-shap", by_lime, by_shap)
    if consensus_lambda is None:
        return result
    result |= slope_agreement(fitted, X_test[:500])
    result["sizes"] = effect_sizes(explain(fitted, rows, "shap").values)
    if table in PAPER_TABLES and model == SLOPES and consensus_lambda in (0, 0.5) and seed == 0:
        result |= checks(fitted, rows)
    return result


def checks(fitted: Any, rows: np.ndarray) -> dict[str, float]:
    result = {f"faithfulness {name}": faithfulness(fitted, rows, name).score for name in CHECKED}
    textbook = explain(fitted, rows, "intgrad_x_input", output="log_odds")
    gap = fitted.decision_function(rows) - textbook.base_values
    result["IntGrad error"] = float(np.median(np.abs(textbook.values.sum(axis=1) / gap - 1)))
    return result


def frontier_junk(
    data: Path, table: str, model: str, consensus_lambda: float, seed: int
) -> dict[str, Any]:
    X, _, y, _ = load(data, table)
    estimator = make_model(table, model, consensus_lambda, seed)
    result = junk_feature_rate(estimator, X, y, CHECKED, random_state=seed)
    return {f"junk {name}": rate for name, rate in result.rate.items()}


def kept_effects(results: pd.DataFrame) -> list[float]:
    plain = results[results["consensus_lambda"] == 0].set_index(["table", "seed"])["sizes"]
    return [
        np.nan if fit.model in BASELINES else kept(fit.sizes, plain[fit.table, fit.seed])
        for fit in results.itertuples()
    ]


def draw(results: pd.DataFrame, pair: str, measure: str, path: Path) -> None:
    """Accuracy against agreement above, and the effects kept against agreement below."""
    figure, axes = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
    curves = {pair: "keep_effects=True", pair + FREE: "keep_effects=False"}
    for column, table in zip(axes.T, PAPER_TABLES, strict=True):
        rows = results[(results["table"] == table) & (results["seed"] == 0)]
        plain = rows[rows["consensus_lambda"] == 0]
        trained = rows[rows["consensus_lambda"] > 0]
        parts = [
            pd.concat([plain, trained[trained["model"] == model]]).assign(model=label)
            for model, label in curves.items()
        ]
        parts.append(rows[rows["model"].isin(BASELINES)])
        points = pd.concat(parts)
        for ax, (task, name) in zip(column, [("score", "accuracy"), ("kept", "kept")], strict=True):
            shown = points.assign(task=points[task], agreement=points[measure])
            shown = shown.dropna(subset=["task", "agreement"])
            TradeoffDisplay(shown, task_name=name, agreement_name=measure).plot(ax)
            ax.locator_params(axis="x", nbins=6)
        column[0].set_title(table)
    figure.savefig(path, dpi=80)


def main() -> None:
    args = make_job_parser(__doc__).parse_args()
    others = [table for table in OTHER_TABLES if find(args.data, table)]

    def jobs(tables: Any, models: Any, lambdas: Any, seeds: int = 1) -> list[dict[str, Any]]:
        return [
            {"table": table, "model": model, "consensus_lambda": value, "seed": seed}
            for value, model, table, seed in product(lambdas, models, tables, range(seeds))
        ]

    fits = [
        *jobs(PAPER_TABLES, [SLOPES], [0.0], args.seeds),
        *jobs(PAPER_TABLES, [CONTRIBUTIONS], [0.25], args.seeds),
        *jobs(PAPER_TABLES, BASELINES, [None]),
        *jobs(PAPER_TABLES, [SLOPES, SLOPES + FREE], [0.25, 0.5, 0.75, 0.95]),
        *jobs(PAPER_TABLES, [CONTRIBUTIONS + FREE, CONTRIBUTIONS + TOP], [0.25]),
        *jobs(PAPER_TABLES, [CONTRIBUTIONS, CONTRIBUTIONS + FREE], [0.5]),
        *jobs(others, [SLOPES], [0.0, 0.5]),
        *jobs(others, BASELINES[:2], [None]),
    ]
    by = ["table", "model", "consensus_lambda"]
    results = run_jobs(frontier_fit, fits, args)
    results["kept"] = kept_effects(results)
    junk = run_jobs(frontier_junk, jobs(PAPER_TABLES, [SLOPES], [0.0, 0.5]), args)
    results = results.merge(junk, how="left").sort_values(by)

    on_paper = results["table"].isin(PAPER_TABLES)
    scores = ["score", "log loss", "kept"]
    for pair in ("lime-shap", SLOPES):
        measures = [f"{pair} pairs", f"{pair} pairs, another row", f"{pair} first"]
        measured = results[on_paper].dropna(subset=measures)
        print_table(f"The paper's tables: {pair}", measured, by, [*scores, *measures])
    print_table("Other tables", results[~on_paper], by, [*scores, *measures])
    names = [f"{check} {name}" for check in ("faithfulness", "junk") for name in CHECKED]
    print_table("Checks", results.dropna(subset="IntGrad error"), by, [*names, "IntGrad error"])
    draw(results, SLOPES, f"{SLOPES} pairs", args.figures / "frontier_slopes.png")
    draw(results, CONTRIBUTIONS, "lime-shap pairs", args.figures / "frontier_contributions.png")


if __name__ == "__main__":
    main()
