"""Does the consensus term erase, invent or reverse effects? Run it again to resume."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import find, make_job_parser, print_frame, run_jobs
from everyday import pear, split
from measures import loss
from sklearn.model_selection import train_test_split
from trials import PLAIN, make_model

from sklearn_pear import explain

# By table: the risky class, a column that should raise its probability, and that column's values.
EFFECTS = {
    "loanapp": (1, "obrat", (25, 35, 45, 55)),
    "credit_data": ("bad", "Debt", (0, 250, 1500, 3700)),
}
NAMED = ", named"
# At the round numbers the curves gain a segment.
SIZES = (999, 1000, 1999, 2000)


def effect(_: Any, table: str, model: str, seed: int) -> dict[str, Any]:
    """In points of probability."""
    risky, column, values = EFFECTS[table]
    X, X_test, y, _ = split(table, seed)
    options = {"keep_effects": [column]} if model.endswith(NAMED) else {}
    fitted = make_model(table, model.removesuffix(NAMED), seed, **options).fit(X, y == risky)
    variants = [X_test[:300].assign(**{column: value}) for value in values]
    risks = 100 * np.array([fitted.predict_proba(rows)[:, 1] for rows in variants])
    falls = (np.maximum.accumulate(risks) - risks).max(axis=0)
    return {
        "mean rise": (risks[-1] - risks[0]).mean(),
        "share that falls by over a point": np.mean(falls > 1),
        "largest fall": falls.max(),
    }


def year_of_sale(data: Path, consensus_lambda: float, seed: int) -> dict[str, Any]:
    """The row number mirrors the year, so a model can give the two large effects that cancel."""
    table = pd.read_csv(find(data, "ames"))
    X, X_test, y, _ = train_test_split(table.iloc[:, :-1], table.iloc[:, -1], random_state=seed)
    model = pear("ames", consensus_lambda, seed).fit(X, y)
    importance = explain(model, X_test[:30], "shap").to_frame().abs().mean()
    return {"rank": importance.rank(ascending=False)["Yr Sold"]}


def size(_: Any, n_rows: int, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split("credit_data", seed)
    model = pear("credit_data", 0.5, seed).fit(X[:n_rows], y[:n_rows])
    return {"log loss": loss(model, X_test, y_test)}


def main() -> None:
    args = make_job_parser(__doc__).parse_args()

    def means(measure: Any, name: str, values: Any, **fixed: Any) -> pd.DataFrame:
        cases = product(values, range(args.seeds))
        jobs = [{**fixed, name: value, "seed": seed} for value, seed in cases]
        results = run_jobs(measure, jobs, args).drop(columns=["seed", *fixed])
        return results.groupby(name, sort=False).mean()

    for table, trained in {"loanapp": "defaults", "credit_data": "LIME-SHAP"}.items():
        models = ["boosting", PLAIN, trained, trained + NAMED, f"{trained}, free"]
        found = means(effect, "model", models, table=table)
        found["share of lambda 0's rise"] = found["mean rise"] / found.loc[PLAIN, "mean rise"]
        print_frame(f"Risk against {EFFECTS[table][1]} in {table}", found)
    if find(args.data, "ames"):
        print_frame("Yr Sold", means(year_of_sale, "consensus_lambda", [0, 0.5]))
    print_frame("One row more", means(size, "n_rows", SIZES))


if __name__ == "__main__":
    main()
