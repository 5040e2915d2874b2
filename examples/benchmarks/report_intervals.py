"""How often a report's 95% intervals hold the figure of another seed. Run it again to resume.

One model and its held-out rows are reported on under each seed, in a new order each time. Each
interval is then held against the same figure of every other report.
"""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import pear, read, task_of
from rivals import linear
from sklearn.model_selection import train_test_split

from sklearn_pear.report import make_report

TABLES = ["credit_data"]
DESIGNS = ["rows", "weights", "copies", "unequal groups"]
N_SCORED = 1200  # more than a report explains
N_TRAINING_ROWS = 1000
N_COPIES = 4
N_GROUPS = 80


def held_out(X: pd.DataFrame, y: pd.Series, design: str) -> dict[str, Any]:
    """The arguments of `make_report` that have one entry for each row."""
    rng = np.random.default_rng(0)
    if design == "weights":
        return {"X": X, "y": y, "sample_weight": pd.Series(rng.lognormal(0, 0.8, len(X)))}
    if design == "copies":
        rows = np.arange(len(X) // N_COPIES).repeat(N_COPIES)
        return {"X": X.iloc[rows], "y": y.iloc[rows]}
    if design == "unequal groups":
        # Neighbours in the first number share a group, so a group's rows have alike reasons.
        ends = rng.lognormal(0, 1, N_GROUPS).cumsum()
        places = X.select_dtypes("number").iloc[:, 0].rank(method="first", pct=True)
        return {"X": X, "y": y, "groups": pd.Series(np.searchsorted(ends / ends[-1], places))}
    return {"X": X, "y": y}


def figures(report: dict[str, Any]) -> Iterator[tuple[str, float, list[float]]]:
    """The name, the value and the interval of each figure that rests on explanations."""
    for model in (report["trade"]["model"], report["compare"]["linear"]):
        for name, found in model["first_reasons"].items():
            if found:
                yield f"first reasons, {name}", found["agree"], found["interval"]
            if found and "leading" in found:
                yield f"leading reasons, {name}", found["leading"], found["leading_interval"]
    decision = report["decision"]
    for other in (decision["lambda_zero"], decision["compare"]["linear"]):
        for name, gain in other.items():
            if name != "loss":
                yield "the decision's differences", gain["mean"], [gain["low"], gain["high"]]
    yield "sure reasons", decision["sure_reasons"]["share"], decision["sure_reasons"]["interval"]
    pairs = report["agreement"]["pairs"]["LIME and SHAP"]["metrics"]["pairwise_rank_agreement"]
    yield "pairs", pairs["mean"], [pairs["low"], pairs["high"]]


def report_intervals(_: Any, table: str, design: str, n_seeds: int) -> dict[str, float]:
    X, X_test, y, y_test = train_test_split(*read(table), test_size=N_SCORED, random_state=0)
    train = X[:N_TRAINING_ROWS], y[:N_TRAINING_ROWS]
    model = pear(table, 0.5, 0).fit(*train)
    options = {"train": train, "compare": {"linear": linear(task_of(table), 0).fit(*train)}}
    by_row = held_out(X_test, y_test, design)
    reports = []
    for seed in range(n_seeds):
        order = np.random.default_rng(seed).permutation(N_SCORED)
        shuffled = {name: values.iloc[order] for name, values in by_row.items()}
        report = make_report(model, **shuffled, **options, random_state=seed, verbose=False)
        reports.append(list(figures(report.to_dict())))
    holds = [
        (name, low <= value <= high)
        for ours, theirs in permutations(reports, 2)
        for (name, _, (low, high)), (_, value, _) in zip(ours, theirs, strict=True)
    ]
    frame = pd.DataFrame(holds, columns=["figure", "holds"])
    return frame.groupby("figure", sort=False).holds.mean().to_dict() | {"all": frame.holds.mean()}


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.set_defaults(seeds=4)
    args = parser.parse_args()
    cases = product(args.tables, args.designs)
    jobs = [{"table": table, "design": design, "n_seeds": args.seeds} for table, design in cases]
    results = run_jobs(report_intervals, jobs, args).drop(columns=["table", "n_seeds"])
    print_frame("The share that holds", results.groupby("design", sort=False).mean().T)


if __name__ == "__main__":
    main()
