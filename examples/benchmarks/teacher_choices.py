"""Takes each choice of the built-in teacher out in turn. Run it again to resume.

It scores validation rows, split from the training rows, and reaches into the private teacher.
"""

import time
from contextlib import ExitStack
from functools import cache
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import pear, split
from measures import loss
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import train_test_split

from sklearn_pear._teaching._lesson import TeacherOutputs, fit_built_in

TABLES = ["credit_data", "attrition", "mlc_churn", "hpc_data", "concrete", "SaratogaHouses"]
STRAIGHT = "straight"  # a simulated table whose skewed columns have straight effects
SMALL_TABLES = ["attrition", "Chile", "concrete", "SaratogaHouses"]
REGRESSIONS = ["concrete", "SaratogaHouses"]
QUANTILE = 0.9
AS_IT_IS = "as it is"

# Each variant replaces some private names.
OF_THE_TEACHER: dict[str, dict[str, Any]] = {
    "no boosting": {"_teaching._boosting.Boosting.fit": lambda *_: None},
    "no linear model": {"_teaching._blend.SHARES": np.ones(1)},
    "no straight copy of a curved number": {"_teaching._linear.FARTHEST": 0},
    "one bag": {"_tuning.N_BAGS": 1},
    "a rate of 0.1": {"_tuning.BOOSTING_RATE": 0.1},
    "at most 100 rounds": {"_tuning.MAX_ROUNDS": 100},
    "always 31 leaves": {"_tuning.N_LEAVES": (31, 31)},
    "20 rows in a leaf": {"_tuning.LEAST_ROWS_IN_LEAF": 20},
    "no penalty on leaves": {"_teaching._bag.LEAF_PENALTY": 0.0},
    "all columns at each split": {"_tuning.COLUMN_SHARE": 1.0},
    "every category cross-fitted": {
        "_teaching._bins.SAFE_LEVELS": 0,
        "_teaching._bins.SAFE_ROWS_PER_LEVEL": np.inf,
    },
}
OF_THE_LESSON: dict[str, dict[str, Any]] = {
    "no share of the label": {"_tuning.LABEL_SHARE": 0.0},
    "no mixing": {"_tuning.MOST_SWAPPED": 0.0},
    "up to all cells mixed": {"_tuning.MOST_SWAPPED": 1.0},
}
OF_A_QUANTILE: dict[str, dict[str, Any]] = {
    "no offset from held-out rows": {"_teaching._blend._offset": lambda *_: 0.0},
    "no scatter on mixed rows": {"_teaching._blend.N_RESIDUALS": 1},
}


def replaced(variant: str) -> ExitStack:
    stack = ExitStack()
    variants = OF_THE_TEACHER | OF_THE_LESSON | OF_A_QUANTILE | {AS_IT_IS: {}}
    for name, value in variants[variant].items():
        stack.enter_context(patch(f"sklearn_pear.{name}", value))
    return stack


@cache
def rows(table: str, seed: int) -> list[Any]:
    """X, X_val, y, y_val. The test rows of the suite stay untouched."""
    if table == STRAIGHT:
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.lognormal(0, 0.6, (3000, 6)))
        y = X @ np.linspace(0.5, 2, 6) + rng.normal(0, 0.5, len(X))
        return train_test_split(X, y, train_size=1000, random_state=seed)
    X, _, y, _ = split(table, seed)
    return train_test_split(X, y, random_state=seed)


@cache
def course_of(table: str, seed: int) -> Any:
    """What a fit would ask its teacher."""
    X, _, y, _ = rows(table, seed)
    with patch("sklearn_pear._training._start.teach", return_value=TeacherOutputs()) as teach:
        pear(table, 0, seed, max_epochs=1, batch_size=-1).fit(X, y)
    return teach.call_args.args[0]


def teacher(_: Any, table: str, seed: int, variant: str) -> dict[str, Any]:
    _, X_val, _, y_val = rows(table, seed)
    course = course_of(table, seed)
    task = course.task
    start = time.process_time()
    with replaced(variant):
        blend, _ = fit_built_in(course, np.random.default_rng(seed))
        expected = blend.expected(course.inputs.read(X_val))
    seconds = time.process_time() - start
    if task.picks_one:
        found = task.mean_loss(np.log(expected), task.encode(y_val.to_numpy()), None)
    else:
        found = task.mean_loss(expected, task.encode(y_val.to_numpy()[:, None]), None) ** 0.5
    return {"loss": found, "seconds": seconds}


def network(_: Any, table: str, seed: int, variant: str) -> dict[str, Any]:
    X, X_val, y, y_val = rows(table, seed)
    with replaced(variant):
        return {"loss": loss(pear(table, 0.5, seed).fit(X, y), X_val, y_val)}


def quantile_network(_: Any, table: str, seed: int, variant: str) -> dict[str, Any]:
    X, X_val, y, y_val = rows(table, seed)
    with replaced(variant):
        model = pear(table, 0.5, seed, loss="quantile", quantile=QUANTILE).fit(X, y)
    found = model.predict(X_val)
    covered = float(np.mean(y_val <= found))
    return {"loss": mean_pinball_loss(y_val, found, alpha=QUANTILE), "covered": covered}


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """Losses and times over those of the teacher as it is, in the mean over the seeds."""
    found = found.set_index(["variant", "table", "seed"])
    ratios = found / found.loc[AS_IT_IS]
    result = ratios["loss"].groupby(["variant", "table"]).mean().unstack()
    result["mean"] = result.mean(axis=1)
    if "seconds" in found:
        result["time"] = ratios["seconds"].groupby("variant").median()
    if "covered" in found:
        result["rows under it"] = found["covered"].groupby("variant").mean()
    return result


def main() -> None:
    args = make_job_parser(__doc__, needs_data=False).parse_args()
    for title, measure, tables, variants in [
        ("The teacher's loss", teacher, [*TABLES, STRAIGHT], OF_THE_TEACHER),
        ("The network's loss", network, SMALL_TABLES, OF_THE_LESSON),
        ("The network's pinball loss", quantile_network, REGRESSIONS, OF_A_QUANTILE),
    ]:
        cases = product(tables, range(args.seeds), [AS_IT_IS, *variants])
        jobs = [dict(zip(["table", "seed", "variant"], case, strict=True)) for case in cases]
        print_frame(title, summary(run_jobs(measure, jobs, args)))


if __name__ == "__main__":
    main()
