"""Whether sure reasons and bands hold the truth, where it is known. Run it again to resume."""

from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from known_truths import make_network
from measures import is_riskiest, risk
from truths import N_BACKGROUND, TRUTHS, draw_case

from sklearn_pear import PearClassifier
from sklearn_pear.inspection import EffectsDisplay, reason_codes, refit_on_halves

N_HELD_OUT = 300  # the riskiest third of them is explained
SURE = 0.9
NEAR_COPY = 0.8  # the rank correlation of two columns
N_FLAG_DRAWS = 20
LABELS = ("real", "shuffled")


def confidence(
    _: Any, table: str, seed: int, labels: str, n_rows: int, consensus_lambda: float
) -> dict[str, float]:
    truth, X, X_test, y, _ = draw_case(table, seed)
    X, y, X_test = X[:n_rows], y[:n_rows], X_test[:N_HELD_OUT]
    if labels == "shuffled":
        y = np.random.default_rng(seed).permutation(y)
    model = make_network(table, seed, consensus_lambda=consensus_lambda).fit(X, y)
    refits = refit_on_halves(model, X, y, random_state=seed)

    target = 1 if TRUTHS[table][0] == "classes" else None
    rows = X_test[is_riskiest(risk(model, X_test, outcome=1))]
    options = {"explainers": "shap", "k": 1, "target": target, "background": X[:N_BACKGROUND]}
    codes = reason_codes(model, rows, refits=refits, **options)
    is_sure = codes.confidence_1 >= SURE
    true_reasons = reason_codes(truth, rows, **options).reason_1
    is_true = codes.reason_1 == true_reasons
    correlations = X.select_dtypes("number").corr("spearman").abs().stack()
    named = pd.MultiIndex.from_arrays([codes.reason_1, true_reasons])
    is_near_copy = (correlations.reindex(named) > NEAR_COPY).to_numpy() & ~is_true

    effects = EffectsDisplay.from_estimator(
        model, X, columns=list(X), compare={"truth": truth}, refits=refits, target=target
    ).to_frame()
    plt.close()
    true_effect = 0 if labels == "shuffled" else effects.effect_truth
    is_covered = (effects.low <= true_effect) & (true_effect <= effects.high)
    return {
        "rows": len(rows),
        "sure": int(is_sure.sum()),
        "sure and true": int((is_sure & is_true).sum()),
        "sure and a near copy": int((is_sure & is_near_copy).sum()),
        "unsure and true": int((~is_sure & is_true).sum()),
        "coverage": float(np.average(is_covered, weights=effects.share)),
        "cells": len(effects),
        "cells covered": int(is_covered.sum()),
    }


def rare_flags(_: Any, seed: int, consensus_lambda: float) -> dict[str, float]:
    """Whether the band holds the log-odds of flags that 3% of 900 rows have, by odds ratio."""
    rng = np.random.default_rng(seed)
    ratios = {f"odds ratio {ratio:g}": ratio for ratio in (0.5, 1, 2, 4)}
    X = pd.DataFrame(rng.normal(size=(900, 3))).add_prefix("x")
    X[list(ratios)] = 1 * (rng.random((900, len(ratios))) < 0.03)
    y = X @ [1, 0.5, 0, *np.log([*ratios.values()])] + rng.logistic(size=900) > 0.3
    model = PearClassifier(consensus_lambda, random_state=seed).fit(X, y)
    refits = refit_on_halves(model, X, y, random_state=seed)
    options = {"columns": list(ratios), "output": "log_odds", "refits": refits}
    on = EffectsDisplay.from_estimator(model, X, **options).to_frame().query("value == 1")
    plt.close()
    true_effect = np.log(on.column.map(ratios).astype(float)) * (1 - on.share)
    return dict(zip(on.column, 1.0 * true_effect.between(on.low, on.high), strict=True))


def shares(counts: pd.DataFrame) -> pd.Series:
    total = counts.sum(numeric_only=True)
    n_unsure = total["rows"] - total["sure"]
    return pd.Series(
        {
            "sure": total["sure"] / total["rows"],
            "true, where sure": total["sure and true"] / (total["sure"] or np.nan),
            "a near copy, where sure": total["sure and a near copy"] / (total["sure"] or np.nan),
            "true, elsewhere": total["unsure and true"] / (n_unsure or np.nan),
            "the band's coverage": counts["coverage"].mean(),
            "the same, by cell": total["cells covered"] / total["cells"],
        }
    )


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("--tables", nargs="+", choices=TRUTHS, default=list(TRUTHS))
    parser.add_argument("--rows", type=int, default=1500, help="the most training rows")
    parser.add_argument("--consensus-lambda", type=float, default=0.5)
    parser.add_argument("--labels", nargs="+", choices=LABELS, default=LABELS)
    parser.add_argument("--flag-draws", type=int, default=N_FLAG_DRAWS)
    args = parser.parse_args()
    # Shuffled labels look alike in every table, so a third of the tables is enough.
    tables = {"real": args.tables, "shuffled": args.tables[::3]}
    options = {"n_rows": args.rows, "consensus_lambda": args.consensus_lambda}
    jobs = [
        {"table": table, "seed": seed, "labels": labels, **options}
        for seed, labels in product(range(args.seeds), args.labels)
        for table in tables[labels]
    ]
    for labels, results in run_jobs(confidence, jobs, args).groupby("labels"):
        by_table = {table: shares(each) for table, each in results.groupby("table", sort=False)}
        frame = pd.DataFrame({**by_table, "all": shares(results)}).T
        # Shuffled labels have no true reason, and their true effects are zero.
        shown = frame if labels == "real" else frame[["sure", "the band's coverage"]]
        print_frame(f"The riskiest third of the rows, with {labels} labels", shown)
        if labels == "real":
            print_frame("The same, by risk", results.groupby("seed").apply(shares))
    options = {"consensus_lambda": args.consensus_lambda}
    if jobs := [{"seed": seed, **options} for seed in range(args.flag_draws)]:
        covered = run_jobs(rare_flags, jobs, args).filter(like="odds ratio").mean()
        print_frame("The band's coverage of a rare flag", covered.to_frame("share of the draws"))


if __name__ == "__main__":
    main()
