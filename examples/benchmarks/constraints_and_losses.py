"""Monotonic constraints, counts and quantiles, beside boosting. Run it again to resume."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import REGRESSIONS, boosting, linear, pear, split
from measures import loss
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV

from sklearn_pear import make_agreement_scorer

# credit_data's second class is "good".
SIGNS = {
    "credit_data": dict(Debt=-1, Amount=-1, Expenses=-1, Income=1, Assets=1, Seniority=1),
    "SaratogaHouses": dict(livingArea=1, landValue=1, lotSize=1, bathrooms=1),
    "Computers": dict(speed=1, hd=1, ram=1, screen=1),
    "concrete": dict(cement=1, age=1, water=-1),
}
QUANTILE = 0.9
SLOPES = make_agreement_scorer(explainers=("grad", "intgrad"), output="log_odds", max_samples=500)


def monotonic(_: Any, table: str, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, seed)
    signs = {"monotonic_cst": SIGNS[table]}
    rival, plain, default, free = (
        model.fit(X, y)
        for model in (
            boosting(table, seed, **signs),
            pear(table, 0, seed, **signs),
            pear(table, 0.5, seed, **signs),
            pear(table, 0.5, seed),
        )
    )
    theirs = loss(rival, X_test, y_test)
    return {
        "loss, lambda 0": loss(plain, X_test, y_test) / theirs,
        "loss, lambda 0.5": loss(default, X_test, y_test) / theirs,
        "agreement": SLOPES(default, X_test),
        "agreement without constraints": SLOPES(free, X_test),
    }


def counts(_: Any, table: str, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, seed)
    glm = GridSearchCV(PoissonRegressor(max_iter=1000), {"alpha": np.logspace(-3, 1, 5)})
    models = {
        "PoissonRegressor": linear(table, glm),
        "boosting": boosting(table, seed, loss="poisson"),
        "lambda 0": pear(table, 0, seed, loss="poisson"),
        "lambda 0.5": pear(table, 0.5, seed, loss="poisson"),
    }
    return {
        name: mean_poisson_deviance(y_test, model.fit(X, y).predict(X_test))
        for name, model in models.items()
    }


def quantile(_: Any, table: str, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, seed)
    options = {"loss": "quantile", "quantile": QUANTILE}
    models = {
        "boosting": boosting(table, seed, **options),
        "lambda 0": pear(table, 0, seed, **options),
        "lambda 0.5": pear(table, 0.5, seed, **options),
    }
    found = {name: model.fit(X, y).predict(X_test) for name, model in models.items()}
    losses = {name: mean_pinball_loss(y_test, each, alpha=QUANTILE) for name, each in found.items()}
    return {f"covers, {name}": np.mean(y_test <= each) for name, each in found.items()} | {
        f"pinball, {name}": losses[name] / losses["boosting"] for name in list(models)[1:]
    }


def main() -> None:
    args = make_job_parser(__doc__, needs_data=False).parse_args()

    def means(measure: Any, tables: Any) -> pd.DataFrame:
        jobs = [{"table": t, "seed": seed} for t, seed in product(tables, range(args.seeds))]
        found = run_jobs(measure, jobs, args).drop(columns="seed").groupby("table").mean()
        return pd.concat([found, found.mean().to_frame("mean").T])

    print_frame("Loss over that of constrained boosting", means(monotonic, SIGNS))
    print_frame("Poisson deviance", means(counts, ["NMES1988"]))
    print_frame("The 0.9 quantile; pinball loss over boosting's", means(quantile, REGRESSIONS))


if __name__ == "__main__":
    main()
