"""Does the consensus term invent or reverse effects, or a default jump? Run it again to resume."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import find, make_job_parser, print_frame, run_jobs
from everyday import LIME_AND_SHAP, boosting, loss, pear, split
from sklearn.model_selection import train_test_split

from sklearn_pear import explain
from sklearn_pear.report import make_report

DEBTS = (0, 250, 1500, 3700)
# At the round numbers the curves gain a segment.
SIZES = (999, 1000, 1999, 2000)


def year_of_sale(data: Path, consensus_lambda: float, seed: int) -> dict[str, Any]:
    """The row number mirrors the year, so a model can give the two large effects that cancel."""
    table = pd.read_csv(find(data, "ames"))
    X, X_test, y, _ = train_test_split(table.iloc[:, :-1], table.iloc[:, -1], random_state=seed)
    model = pear("ames", consensus_lambda, seed).fit(X, y)
    importance = explain(model, X_test[:60], "shap").to_frame().abs().mean()
    first, last = (model.predict(X_test.assign(**{"Yr Sold": each})) for each in (2006, 2010))
    return {"rank": importance.rank(ascending=False)["Yr Sold"], "change": (last - first).mean()}


def debt(_: Any, model: str, seed: int) -> dict[str, Any]:
    X, X_test, y, _ = split("credit_data", seed)
    fitted = {
        "boosting": boosting("credit_data", seed),
        "lambda 0": pear("credit_data", 0, seed),
        "defaults": pear("credit_data", 0.5, seed),
        "LIME-SHAP 0.25": pear("credit_data", 0.25, seed, **LIME_AND_SHAP),
    }[model].fit(X, y == "bad")
    risks = np.array([fitted.predict_proba(X_test[:300].assign(Debt=each))[:, 1] for each in DEBTS])
    falls = 100 * (np.maximum.accumulate(risks) - risks).max(axis=0)
    return {
        "share that falls by over a point": np.mean(falls > 1),
        "largest fall": falls.max(),
        "mean rise": 100 * (risks[-1] - risks[0]).mean(),
    }


def size(_: Any, n_rows: int, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split("credit_data", seed)
    model = pear("credit_data", 0.5, seed).fit(X[:n_rows], y[:n_rows])
    return {"log loss": loss(model, X_test, y_test)}


def report_flags(_: Any, table: str) -> dict[str, Any]:
    X, X_test, y, y_test = split(table, 0)
    model = pear(table, 0.5, 0).fit(X, y)
    report = make_report(model, X_test, y_test, train=(X, y), max_samples=30, verbose=False)
    refits = report.to_dict()["refits"]
    found = {
        kind: [each for change in refits["changes"] for each in change[kind]]
        for kind in ("jumps", "reversals")
    }
    found["faded"] = refits["faded"]
    return {kind: ", ".join({each["column"] for each in found[kind]}) for kind in found}


def main() -> None:
    args = make_job_parser(__doc__).parse_args()

    def means(measure: Any, name: str, values: Any) -> pd.DataFrame:
        jobs = [{name: value, "seed": seed} for value, seed in product(values, range(args.seeds))]
        return run_jobs(measure, jobs, args).drop(columns="seed").groupby(name, sort=False).mean()

    if find(args.data, "ames"):
        print_frame("Yr Sold", means(year_of_sale, "consensus_lambda", [0, 0.5]))
    models = ["boosting", "lambda 0", "defaults", "LIME-SHAP 0.25"]
    print_frame("Risk against debt", means(debt, "model", models))
    print_frame("One row more", means(size, "n_rows", SIZES))
    tables = ("credit_data", "attrition", "mlc_churn", "Chile", "concrete", "SaratogaHouses")
    flags = run_jobs(report_flags, [{"table": table} for table in tables], args)
    print_frame("What the report flags in a default model", flags.set_index("table"))


if __name__ == "__main__":
    main()
