"""The rows of a fit, as the user gave them and as numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._inputs import Inputs

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 10_000


@dataclass(frozen=True)
class Data:
    X: Any  # in the user's own container
    table: Any
    y: np.ndarray
    targets: np.ndarray  # encoded by the task
    weights: np.ndarray | None
    class_weights: np.ndarray | None
    mean_weight: float = 1.0  # of the sample weights before they were scaled
    matrix: Any = None  # the table as the schema reads it

    @property
    def loss_weights(self) -> np.ndarray | None:
        if self.class_weights is None:
            return self.weights
        by_row = self.class_weights[self.targets] * (1 if self.weights is None else self.weights)
        return by_row if np.ptp(by_row) else None

    @property
    def mean_loss_weight(self) -> float:
        by_class = 1 if self.class_weights is None else self.class_weights[self.targets]
        return self.mean_weight * float(
            np.average(by_class * np.ones(len(self.targets)), weights=self.weights)
        )

    def part(self, rows: np.ndarray) -> "Data":
        return replace(
            self,
            X=take_rows(self.X, rows),
            table=None,
            y=self.y[rows],
            targets=self.targets[rows],
            weights=None if self.weights is None else self.weights[rows],
            matrix=self.matrix[rows],
        )


def choose_held_out(data: Data, stratified: bool, seed: int) -> np.ndarray:
    """Each class gives its share, rounded down, so a rare class keeps all of its rows."""
    n_rows, weights = len(data.targets), data.loss_weights
    order = np.random.default_rng(seed).permutation(n_rows)
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / n_rows)
    groups = data.targets if stratified else np.zeros(n_rows, dtype=int)
    if weights is not None:
        # A row that carries much of the weight is too precious, and one without any is no use.
        order = order[(weights[order] > 0) & (weights[order] < 0.05 * weights.sum())]
    held_out = np.zeros(n_rows, dtype=bool)
    for group, count in enumerate(np.bincount(groups[order])):
        held_out[order[groups[order] == group][: int(share * count)]] = True
    return held_out


def encode(inputs: Inputs, matrix: np.ndarray, dtype: torch.dtype) -> Tensor:
    """Encode a chunk at a time, so that only the result is held."""
    encoded = torch.empty(len(matrix), len(inputs.encoder.mean), dtype=dtype)
    for rows in inputs.encoder.chunks(len(matrix)):
        encoded[rows] = torch.from_numpy(inputs.encoder.transform(matrix[rows]))
        if not encoded[rows].isfinite().all():
            row, position = (~encoded[rows].isfinite()).nonzero()[0].tolist()
            j = inputs.encoder.layout.column[position]
            raise ValueError(
                f"Column {inputs.schema.labels[j]!r} has the value {matrix[rows][row, j]}, "
                f"which is too large for {dtype}. Use scaling='auto', or rescale the column."
            )
    return encoded
