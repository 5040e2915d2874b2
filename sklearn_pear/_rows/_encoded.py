"""The rows of a fit as numbers."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_pear._rows._dealing import hold_out_groups, hold_out_rows
from sklearn_pear._rows._given import Rows

VALIDATION_SHARE = 0.1  # as in scikit-learn's early stopping
MAX_VALIDATION_ROWS = 10_000  # enough to compare epochs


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
        rng = np.random.default_rng(seed)
        share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / n_rows)
        strata = self.targets if stratify else np.zeros(n_rows, dtype=int)
        if self.groups is None:
            held_out = hold_out_rows(strata, self.loss_weights, share, rng)
        else:
            held_out = hold_out_groups(strata, self.groups, self.loss_weights, share, rng)
        if not held_out.any():
            return self, None
        return self.take(np.flatnonzero(~held_out)), self.take(np.flatnonzero(held_out))
