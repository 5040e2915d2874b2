"""Test loss and agreement on sixteen everyday tables. Run it again to resume."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import LIME_AND_SHAP, REGRESSIONS, SUITE, boosting, linear, loss, pear, split
from sklearn.metrics import accuracy_score, r2_score

from sklearn_pear import explain
from sklearn_pear.inspection import stability
from sklearn_pear.metrics import pairwise_rank_agreement

RIVALS = ["linear", "boosting"]
STABLE = ["boosting", "lambda 0", "defaults"]
SIX = ("credit_data", "attrition", "mlc_churn", "Pima.te", "SaratogaHouses", "NMES1988")


def make_model(table: str, model: str, seed: int) -> Any:
    return {
        "linear": linear(table),
        "boosting": boosting(table, seed),
        "lambda 0": pear(table, 0, seed),
        "defaults": pear(table, 0.5, seed),
        "no teacher": pear(table, 0.5, seed, teacher=None),
        "LIME-SHAP 0.25": pear(table, 0.25, seed, **LIME_AND_SHAP),
    }[model]


def suite_fit(_: Any, table: str, model: str, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, seed)
    fitted = make_model(table, model, seed).fit(X, y)
    # Not fitted.score: the linear classifier is a search, whose score is its log loss.
    score = (r2_score if table in REGRESSIONS else accuracy_score)(y_test, fitted.predict(X_test))
    result = {"loss": loss(fitted, X_test, y_test), "score": score}
    if model not in RIVALS:
        slopes = (explain(fitted, X_test[:500], e, output="log_odds") for e in ("grad", "intgrad"))
        result["Grad-IntGrad"] = pairwise_rank_agreement(*slopes)
    if model not in (*RIVALS, "no teacher") and table in SIX:
        pair = (explain(fitted, X_test[:100], each) for each in ("lime", "shap"))
        result["LIME-SHAP"] = pairwise_rank_agreement(*pair)
    return result


def suite_stability(_: Any, table: str, model: str, seed: int) -> dict[str, Any]:
    X, _, y, _ = split(table, seed)
    return dict(stability(make_model(table, model, seed), X, y, max_samples=40, random_state=seed))


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.log(values).mean()))


def main() -> None:
    args = make_job_parser(__doc__, needs_data=False).parse_args()

    def jobs(cases: Any) -> list[dict[str, Any]]:
        return [{"table": t, "model": m, "seed": s} for t, m in cases for s in range(args.seeds)]

    cases = [
        *product(SUITE, [*RIVALS, "lambda 0", "defaults", "no teacher"]),
        *product(SIX, ["LIME-SHAP 0.25"]),
    ]
    results = run_jobs(suite_fit, jobs(cases), args)

    def means(column: str) -> pd.DataFrame:
        return results.pivot_table(column, "table", "model", sort=False)

    ratios = means("loss").div(means("loss")[RIVALS].min(axis=1), axis=0)
    print_frame("Test loss over that of the better rival", ratios)
    print_frame("Accuracy or R2", means("score"))
    summary = {
        "loss, geometric mean": ratios.apply(geometric_mean),
        "loss, worst table": ratios.max(),
        "Grad-IntGrad": means("Grad-IntGrad").mean(),
        "six tables: loss": ratios.loc[list(SIX)].apply(geometric_mean),
        "six tables: LIME-SHAP": means("LIME-SHAP").mean(),
    }
    print_frame("Summary", pd.DataFrame(summary))

    stable = run_jobs(suite_stability, jobs(product(SUITE, STABLE)), args)
    print_frame("Stability", stable.groupby("model", sort=False)[["score", "first_reason"]].mean())


if __name__ == "__main__":
    main()
