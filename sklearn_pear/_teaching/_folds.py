"""The rows that a teacher learns from, and those that decide when it stops."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_pear._rows import EncodedRows
from sklearn_pear._rows._dealing import deal
from sklearn_pear._rows._repeats import cluster_near_copies
from sklearn_pear._teaching._objective import Objective
from sklearn_pear.nn._tasks import Task

# A bag learns from all folds but one. It gains from more rows, while the choices that held-out rows
# make need some hundreds of them.
N_FOLDS = (5, 10)
ROWS_PER_FOLD = 500
# A larger table is sampled down to these many rows, or cells, but to no fewer than MIN_ROWS.
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
MIN_ROWS = 5000


@dataclass(frozen=True)
class TeacherFolds:
    objective: Objective
    rows: np.ndarray  # positions in the training rows, of which validation rows are no part
    matrix: np.ndarray  # those rows, then any validation rows
    targets: np.ndarray
    weights: np.ndarray
    held_out: np.ndarray  # (folds, rows) boolean: a fold's models do not learn from these
    validation: np.ndarray  # (folds, rows) the held-out rows that choose among those models
    groups: np.ndarray | None = None  # of `rows`
    clusters: np.ndarray | None = None  # those groups, or else near copies, which err together

    @classmethod
    def split(
        cls,
        task: Task,
        data: EncodedRows,
        validation: EncodedRows | None,
        rng: np.random.Generator,
        soft_targets: np.ndarray | None = None,
    ) -> "TeacherFolds":
        """`soft_targets` take the place of the data's own."""
        targets = data.targets if soft_targets is None else soft_targets
        has_labels = task.is_classifier and targets.ndim == 1
        labels = targets if has_labels else None
        rows, weights = _affordable_sample(data, labels, rng)
        groups = None if data.groups is None else data.groups[rows]
        held_out = np.zeros((1, len(rows)), dtype=bool)
        # A quantile is set on held-out residuals, which must not come from validation labels.
        if validation is None or task.quantile is not None:
            strata = targets[rows] if has_labels else np.zeros(len(rows), dtype=int)
            held_out = hold_out_in_turn(strata, groups, rng)
        matrix = data.matrix[rows]
        # Near copies are not held out together, since new rows may well be near copies too.
        clusters = cluster_near_copies(matrix, rng) if groups is None else groups
        objective = Objective(task)
        targets = targets[rows]
        folds = cls(objective, rows, matrix, targets, weights, held_out, held_out, groups, clusters)
        return folds if validation is None else folds._validated_by(validation, rng)

    @property
    def is_own(self) -> np.ndarray:
        """False for a validation row."""
        return np.arange(len(self.matrix)) < len(self.rows)

    @property
    def units(self) -> np.ndarray:
        """The number of each row's group, or else of the row. Different units are independent."""
        units = np.arange(len(self.matrix))
        if self.groups is not None:
            units[self.is_own] = np.unique(self.groups, return_inverse=True)[1]
        return units

    def sampled(self, size: int, rng: np.random.Generator) -> "TeacherFolds":
        """About `size` of the rows, each in the fold that it had."""
        if len(self.matrix) <= size:
            return self
        labels = self.targets if self.targets.ndim == 1 else None
        kept, weights = _poisson_sample(self.weights, labels, size, rng)
        own = kept[kept < len(self.rows)]
        return TeacherFolds(
            self.objective,
            self.rows[own],
            self.matrix[kept],
            self.targets[kept],
            weights,
            self.held_out[:, kept],
            self.validation[:, kept],
            None if self.groups is None else self.groups[own],
            None if self.clusters is None else self.clusters[own],
        )

    def _validated_by(self, validation: EncodedRows, rng: np.random.Generator) -> "TeacherFolds":
        kept, weights = _affordable_sample(validation, None, rng)
        in_every_fold = np.ones((len(self.held_out), len(kept)), dtype=bool)
        return replace(
            self,
            matrix=np.concatenate([self.matrix, validation.matrix[kept]]),
            targets=np.concatenate([self.targets, validation.targets[kept]]),
            weights=np.concatenate([self.weights, weights]),
            held_out=np.hstack([self.held_out, in_every_fold]),
            validation=np.hstack([np.zeros_like(self.held_out), in_every_fold]),
        )


def hold_out_in_turn(
    strata: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Masks (folds, rows) of held-out rows. If no row can be spared, there is one empty mask."""
    n_units = len(strata) if groups is None else len(np.unique(groups))
    n_folds = int(np.clip(n_units // ROWS_PER_FOLD, *N_FOLDS))
    held_out = deal(strata, groups, n_folds, rng) == np.arange(n_folds)[:, None]
    return held_out[held_out.any(axis=1)] if held_out.any() else held_out[:1]


def _affordable_sample(
    data: EncodedRows, labels: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    n_rows, n_columns = data.matrix.shape
    size = min(MAX_ROWS, max(MIN_ROWS, MAX_CELLS // n_columns))
    weights = np.ones(n_rows) if data.loss_weights is None else data.loss_weights
    return _poisson_sample(weights, labels, size, rng)


def _poisson_sample(
    weights: np.ndarray, labels: np.ndarray | None, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Poisson sampling that favours heavy rows and rare classes.

    Gives the rows, and their weights over their chances (Horvitz-Thompson), scaled to a mean of 1.
    """
    n_rows = len(weights)
    chance = np.sign(weights)
    if n_rows > size:
        rarity = np.ones(n_rows) if labels is None else 1 / np.bincount(labels)[labels]
        importance = 0.9 * weights / weights.sum() + 0.1 * rarity / rarity.sum()
        chance *= np.minimum(1, size * importance)
    rows = np.flatnonzero(rng.random(n_rows) < chance)
    weights = weights[rows] / chance[rows]
    return rows, weights / weights.mean()
