"""The rows that a teacher learns from, and those that decide when it stops."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_pear.nn._tasks import Task

N_FOLDS = 5
# A larger table is sampled down to these many rows, or cells.
MAX_ROWS, MAX_CELLS, MIN_ROWS = 50_000, 5_000_000, 5000


@dataclass(frozen=True)
class Folds:
    rows: np.ndarray  # positions in the training rows, of which validation rows are no part
    matrix: np.ndarray  # those rows, then any validation rows
    targets: np.ndarray
    weights: np.ndarray
    held_out: np.ndarray  # (folds, rows) boolean

    @classmethod
    def split(
        cls,
        task: Task,
        training: tuple[np.ndarray, np.ndarray, np.ndarray | None],
        validation: tuple[np.ndarray, np.ndarray, np.ndarray | None] | None,
        rng: np.random.Generator,
    ) -> "Folds":
        """Each of `training` and `validation` is a matrix, its targets and its weights."""
        labels = training[1] if task.picks_one and training[1].ndim == 1 else None
        rows, weights = _sample(training[0].shape, labels, training[2], rng)
        matrix, targets = training[0][rows], training[1][rows]
        if validation is None:
            groups = np.zeros(len(rows), dtype=int) if labels is None else labels[rows]
            fold = np.empty(len(rows), dtype=int)
            fold[np.lexsort((rng.random(len(rows)), groups))] = np.arange(len(rows)) % N_FOLDS
            fold[np.bincount(groups)[groups] == 1] = -1  # so that every fold knows every class
            return cls(rows, matrix, targets, weights, fold == np.arange(N_FOLDS)[:, None])
        kept, kept_weights = _sample(validation[0].shape, None, validation[2], rng)
        is_validation = np.arange(len(rows) + len(kept)) >= len(rows)
        return cls(
            rows,
            np.concatenate([matrix, validation[0][kept]]),
            np.concatenate([targets, validation[1][kept]]),
            np.concatenate([weights, kept_weights]),
            is_validation[None],
        )


def _sample(
    shape: tuple[int, ...], labels: Any, weights: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights, of mean 1. Heavy rows and rare classes are all kept."""
    weights = np.ones(shape[0]) if weights is None else weights
    size = min(MAX_ROWS, max(MIN_ROWS, MAX_CELLS // shape[1]))
    chance = np.sign(weights)
    if shape[0] > size:
        by_class = 1 / (np.ones(shape[0]) if labels is None else np.bincount(labels)[labels])
        importance = 0.9 * weights / weights.sum() + 0.1 * by_class / by_class.sum()
        chance *= np.minimum(1, size * importance)
    rows = np.flatnonzero(rng.random(shape[0]) < chance)
    weights = weights[rows] / chance[rows]
    return rows, weights / weights.mean()
