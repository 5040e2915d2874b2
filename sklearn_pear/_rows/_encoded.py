"""The rows of a fit as numbers."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_pear._rows._dealing import hold_out
from sklearn_pear._rows._given import Rows

VALIDATION_FRACTION = 0.1  # as in scikit-learn's early stopping
MAX_VALIDATION_ROWS = 10_000  # enough to compare epochs
HEAVY_ROW = 0.05  # a row with this fraction of all the weight is too important to hold out


@dataclass(frozen=True)
class EncodedRows:
    matrix: np.ndarray  # the table as the schema reads it
    targets: np.ndarray  # encoded by the task
    weights: np.ndarray | None = None  # at most 1, and None where all are equal
    groups: np.ndarray | None = None  # numbered from 0
    class_weights: np.ndarray | None = None
    given: Rows | None = None  # the same rows in the user's container, for the user's own teacher

    @property
    def loss_weights(self) -> np.ndarray | None:
        if self.class_weights is None:
            return self.weights
        by_row = self.class_weights[self.targets]
        if self.weights is not None:
            by_row = by_row * self.weights
        return by_row if np.ptp(by_row) else None

    @property
    def mean_loss_weight(self) -> float:
        """On the user's scale, which tells a light chunk of a stream from a heavy one."""
        given = None if self.given is None else self.given.weights
        mean = 1.0 if given is None else float(given.mean())
        if self.class_weights is None:
            return mean
        return mean * float(np.average(self.class_weights[self.targets], weights=self.weights))

    def take(self, positions: np.ndarray) -> "EncodedRows":
        return replace(
            self,
            matrix=self.matrix[positions],
            targets=self.targets[positions],
            weights=None if self.weights is None else self.weights[positions],
            groups=None if self.groups is None else self.groups[positions],
            given=None if self.given is None else self.given.take(positions),
        )

    def split(self, stratify: bool, seed: int) -> tuple["EncodedRows", "EncodedRows | None"]:
        """Rows to train on, and validation rows if any can be spared."""
        n_rows = len(self.targets)
        fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_ROWS / n_rows)
        if fraction * n_rows < 1:
            return self, None
        strata = self.targets if stratify else np.zeros(n_rows, dtype=int)
        weights = self.loss_weights
        held_out = hold_out(strata, self.groups, weights, fraction, np.random.default_rng(seed))
        if self.groups is None:
            held_out &= fraction * np.bincount(strata)[strata] >= 1  # a rare class keeps its rows
            if weights is not None:
                held_out &= (weights > 0) & (weights < HEAVY_ROW * weights.sum())
        if not held_out.any():
            return self, None
        return self.take(np.flatnonzero(~held_out)), self.take(np.flatnonzero(held_out))
