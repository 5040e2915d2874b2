"""The display's odds ratios against an unpenalised logistic regression. Run it again to resume.

The truth is additive in the log-odds, as in a small clinical trial. Distances are between the
logarithms of the two ratios, in the regression's standard errors. Rows are weighed by their share.
"""

from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from sklearn.linear_model import LogisticRegression

from sklearn_pear import PearClassifier
from sklearn_pear.inspection import EffectsDisplay, refit_on_halves

LOG_ODDS = {"age": 0.04, "pressure": 0.02, "treated": -0.7, "smoker": 0.6, "diabetic": 0.9}


def odds_ratios(_: Any, n_rows: int, consensus_lambda: float, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(60, 10, n_rows), "pressure": rng.normal(130, 15, n_rows)})
    X[["treated", "smoker", "diabetic"]] = 1 * (rng.random((n_rows, 3)) < [0.45, 0.25, 0.1])
    y = X @ [*LOG_ODDS.values()] + rng.logistic(size=n_rows) > 5.5

    plain = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, y)
    design = X.assign(constant=1).to_numpy()
    information = design.T * plain.predict_proba(X).prod(axis=1) @ design
    errors = np.sqrt(np.linalg.inv(information).diagonal()[:-1])
    terms = pd.DataFrame(
        {"slope": plain.coef_[0], "error": errors, "truth": LOG_ODDS.values()}, X.columns
    )

    model = PearClassifier(consensus_lambda, random_state=seed).fit(X, y)
    refits = refit_on_halves(model, X, y, random_state=seed)
    frame = EffectsDisplay.from_estimator(model, X, output="odds_ratio", refits=refits).to_frame()
    plt.close()
    references = frame[frame.is_reference].set_index("column").value
    frame = frame[~frame.is_reference].join(terms, on="column")
    step = (frame.value - frame.column.map(references)).astype(float)
    error = frame.error * step.abs()
    distance = (np.log(frame.odds_ratio) - frame.slope * step).abs() / error
    figures = {
        "distance": distance,
        "within one error": distance < 1,
        "within two": distance < 2,
        "width over Wald's": np.log(frame.high / frame.low) / (2 * 1.96 * error),
        "holds the truth": np.exp(frame.truth * step).between(frame.low, frame.high),
        "Wald's holds it": (frame.slope - frame.truth).abs() < 1.96 * frame.error,
    }
    is_flag = frame.column.isin(["treated", "smoker", "diabetic"])
    return {
        f"{kind}: {name}": float(np.average(values[rows], weights=frame.share[rows]))
        for kind, rows in [("flags", is_flag), ("numbers", ~is_flag)]
        for name, values in figures.items()
    }


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("--rows", type=int, nargs="+", default=[900, 4000])
    parser.add_argument("--lambdas", type=float, nargs="+", default=[0, 0.5])
    parser.set_defaults(seeds=8)
    args = parser.parse_args()
    keys = ["n_rows", "consensus_lambda", "seed"]
    cases = product(args.rows, args.lambdas, range(args.seeds))
    results = run_jobs(odds_ratios, [dict(zip(keys, each, strict=True)) for each in cases], args)
    print_frame("Means over the seeds", results.drop(columns="seed").groupby(keys[:2]).mean().T)


if __name__ == "__main__":
    main()
