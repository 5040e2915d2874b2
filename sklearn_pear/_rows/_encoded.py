"""The rows of a fit, as the user gave them and as numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_pear._tables._containers import take_rows


@dataclass(frozen=True)
class EncodedRows:
    X: Any  # in the user's own container
    table: Any
    y: np.ndarray
    targets: np.ndarray  # encoded by the task
    weights: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    mean_weight: float = 1.0  # of the sample weights before they were scaled
    matrix: Any = None  # the table as the schema reads it
    groups: np.ndarray | None = None  # numbered from 0
    had_weights: bool = False  # that differ, if only by dropping rows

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
        if self.class_weights is None:
            return self.mean_weight
        by_row = self.class_weights[self.targets]
        return self.mean_weight * float(np.average(by_row, weights=self.weights))

    def part(self, rows: np.ndarray) -> "EncodedRows":
        return replace(
            self,
            X=take_rows(self.X, rows),
            table=None,
            y=self.y[rows],
            targets=self.targets[rows],
            weights=None if self.weights is None else self.weights[rows],
            matrix=self.matrix[rows],
            groups=None if self.groups is None else self.groups[rows],
        )
