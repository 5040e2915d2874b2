"""The teacher's bins against scikit-learn's own parts, and the cost of many classes or columns.

It reaches into the private teacher, to measure that without a network. Run nothing beside it.
"""

import time
import warnings
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import print_frame
from everyday import pear, split
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import TargetEncoder
from threadpoolctl import threadpool_limits

from sklearn_pear import PearClassifier
from sklearn_pear._rows import EncodedRows
from sklearn_pear._teaching import _bag, _screening
from sklearn_pear._teaching._bins import Bins
from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear.nn._tasks import Regression

TABLES = ["credit_data", "mlc_churn", "hpc_data", "Chile", "ames", "SaratogaHouses"]
N_SEEDS = 2


@dataclass
class LibraryBins:
    """Takes the place of `Bins`. Numbers and their gaps go to boosting as they are."""

    encoder: TargetEncoder
    is_category: np.ndarray
    width: int

    @classmethod
    def fit(cls, folds: TeacherFolds, training: Any, soft: Any, n_levels: Any, rng: Any) -> Any:
        kind = {1: "continuous", 2: "binary"}.get(soft.shape[1], "multiclass")
        encoder = TargetEncoder(target_type=kind)
        is_category = n_levels > 0
        rows = rng.permutation(np.flatnonzero(training))
        levels = encoder.fit_transform(
            folds.matrix[rows][:, is_category], folds.targets[rows].ravel()
        )
        bins = cls(encoder, is_category, levels.shape[1] + np.sum(~is_category))
        table = bins(folds.matrix)
        table[rows, : levels.shape[1]] = levels
        return bins, table

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        levels = self.encoder.transform(matrix[:, self.is_category])
        return np.hstack([levels, matrix[:, ~self.is_category]])

    def signs(self, _: np.ndarray) -> np.ndarray:
        return np.zeros(self.width, dtype=int)


def boost(task: Any, data: EncodedRows, n_levels: Any, held_out: tuple[Any, Any], seed: int) -> Any:
    """The teacher's boosting: its loss on the held-out rows, and its CPU seconds."""
    rng = np.random.default_rng(seed)
    start = time.process_time()
    folds = TeacherFolds.split(task, data, None, rng)
    boosting = Boosting.fit(task, folds, n_levels, np.zeros_like(n_levels), rng)
    assert boosting is not None
    loss = task.mean_loss(boosting.scores(held_out[0]), held_out[1], None)
    return np.array([loss if task.picks_one else loss**0.5, time.process_time() - start])


def library_over_ours(table: str, seed: int, is_weighted: bool = False) -> np.ndarray:
    """The ratios of the loss and of the time. The test rows of the suite stay untouched."""
    X, _, y, _ = split(table, seed)
    X, X_val, y, y_val = train_test_split(X, y, random_state=seed)
    model = pear(table, 0, seed, teacher=None, max_epochs=1).fit(X, y)._model
    shape = (-1,) if model.task.picks_one else (-1, 1)
    targets, targets_val = (
        model.task.encode(each.to_numpy().reshape(shape)) for each in (y, y_val)
    )
    weights = np.random.default_rng(seed).uniform(0.5, 1, len(y)) if is_weighted else None
    data = EncodedRows(model.inputs.read(X), targets, weights)
    held_out = model.inputs.read(X_val), targets_val
    found = []
    for bins in (LibraryBins, Bins):
        with patch.object(_bag, "Bins", bins):
            found.append(boost(model.task, data, model.inputs.encoder.n_levels, held_out, seed))
    return found[0] / found[1]


def wide_table() -> pd.DataFrame:
    """10,000 x 200, of which three columns matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(14_000, 200))
    y = (3 * X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=len(X)))[:, None]
    data = EncodedRows(X[:10_000], y[:10_000])
    held_out = X[10_000:], y[10_000:]
    found = {}
    for name, limit in {"with the pilot": _screening.WIDE_COLUMNS, "on all columns": 200}.items():
        with patch.object(_screening, "WIDE_COLUMNS", limit):
            found[name] = boost(Regression.plain(1), data, np.zeros(200, dtype=int), held_out, 0)
    return pd.DataFrame(found, index=["error", "seconds"]).T


def many_classes() -> pd.DataFrame:
    """One epoch without a teacher on 10,000 x 20, which is mostly the linear start."""
    rng = np.random.default_rng(0)
    found = {}
    for n_classes in (2, 20, 200):
        y = rng.integers(n_classes, size=12_000)
        X = rng.normal(size=(n_classes, 20))[y] + rng.normal(size=(12_000, 20))
        model = PearClassifier(0, teacher=None, max_epochs=1, random_state=0)
        start = time.process_time()
        model.fit(X[:10_000], y[:10_000])
        found[n_classes] = time.process_time() - start, model.score(X[10_000:], y[10_000:])
    return pd.DataFrame(found, index=["seconds", "accuracy"]).T


def main() -> None:
    threadpool_limits(1)
    warnings.filterwarnings("ignore", "In X")  # held-out rows have rare levels and gaps
    ratios = {
        table: np.mean([library_over_ours(table, seed) for seed in range(N_SEEDS)], axis=0)
        for table in TABLES
    }
    ratios["mean"] = np.mean(list(ratios.values()), axis=0)
    ratios["credit_data, with weights"] = library_over_ours("credit_data", 0, is_weighted=True)
    title = "TargetEncoder and boosting's own bins, over ours"
    print_frame(title, pd.DataFrame(ratios, index=["loss", "seconds"]).T)
    print_frame("Many classes", many_classes())
    print_frame("The teacher's boosting on a wide table", wide_table())


if __name__ == "__main__":
    main()
