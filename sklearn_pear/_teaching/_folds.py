"""The rows that a teacher learns from, and those that decide when it stops."""

from dataclasses import dataclass

import numpy as np

from sklearn_pear import _tuning
from sklearn_pear._teaching._data import Data
from sklearn_pear.nn._tasks import Task

# A larger table is sampled down to these many rows, or cells.
MAX_ROWS = 50_000
MAX_CELLS = 5_000_000
MIN_ROWS = 5000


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
        data: Data,
        validation: Data | None,
        rng: np.random.Generator,
        soft_targets: np.ndarray | None = None,
    ) -> "Folds":
        """`soft_targets` take the place of the data's own."""
        all_targets = data.targets if soft_targets is None else soft_targets
        labels = all_targets if task.picks_one and all_targets.ndim == 1 else None
        rows, weights = _sample(data, labels, rng)
        matrix = data.matrix[rows]
        targets = all_targets[rows]
        if validation is None:
            strata = np.zeros(len(rows), dtype=int) if labels is None else labels[rows]
            fold = _deal_rows(strata, rng)
            held_out = fold == np.arange(_tuning.N_FOLDS)[:, None]
            return cls(rows, matrix, targets, weights, held_out)
        kept, kept_weights = _sample(validation, None, rng)
        is_validation = np.arange(len(rows) + len(kept)) >= len(rows)
        return cls(
            rows,
            np.concatenate([matrix, validation.matrix[kept]]),
            np.concatenate([targets, validation.targets[kept]]),
            np.concatenate([weights, kept_weights]),
            is_validation[None],
        )


def _deal_rows(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The fold that holds each row out, or -1 for none."""
    order = np.lexsort((rng.random(len(strata)), strata))
    fold = np.empty(len(strata), dtype=int)
    fold[order] = np.arange(len(strata)) % _tuning.N_FOLDS
    fold[np.bincount(strata)[strata] == 1] = -1  # so that every fold knows every class
    return fold


def _sample(
    data: Data, labels: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights, of mean 1. Heavy rows and rare classes are all kept."""
    n_rows, n_columns = data.matrix.shape
    weights = data.loss_weights
    if weights is None:
        weights = np.ones(n_rows)
    size = min(MAX_ROWS, max(MIN_ROWS, MAX_CELLS // n_columns))
    chance = np.sign(weights)
    if n_rows > size:
        rarity = np.ones(n_rows) if labels is None else 1 / np.bincount(labels)[labels]
        importance = 0.9 * weights / weights.sum() + 0.1 * rarity / rarity.sum()
        chance *= np.minimum(1, size * importance)
    rows = np.flatnonzero(rng.random(n_rows) < chance)
    weights = weights[rows] / chance[rows]
    return rows, weights / weights.mean()
