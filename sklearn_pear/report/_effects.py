"""What a model's output does when one column changes and the others stay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._tables._times import from_days
from sklearn_pear._wrappers._codec import Codec
from sklearn_pear.report._agreement import as_text
from sklearn_pear.report._scores import outputs_of

N_ROWS, N_LEVELS, MIN_LEVEL_ROWS = 300, 6, 5
LEVELS = [0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98]


@dataclass(frozen=True)
class Effects:
    curves: list[np.ndarray]  # per column: (grid points, rows, outputs)
    importance: np.ndarray  # per column: its share of how far the output moves when it is shuffled
    spread: np.ndarray  # per output, over the rows


@dataclass(frozen=True)
class Probe:
    """The same questions for each model."""

    codec: Codec
    rows: np.ndarray
    shuffled: np.ndarray
    grids: list[np.ndarray]

    @classmethod
    def of(cls, X: Any, categorical: set[int], seed: int) -> "Probe":
        codec = Codec(X, X, categorical)
        matrix = codec.matrix[: codec.n_background]
        rows = matrix[sample_rows(len(matrix), N_ROWS, seed)]
        grids = [_grid(column, j in codec.values) for j, column in enumerate(matrix.T)]
        return cls(codec, rows, np.random.default_rng(seed).permutation(rows), grids)

    def ask(self, model: Any) -> Effects:
        own, curves, moves = outputs_of(model, self.codec.decode(self.rows)), [], []
        for j, grid in enumerate(self.grids):
            points = np.tile(self.rows, (len(grid) + 1, 1, 1))
            points[:-1, :, j], points[-1, :, j] = grid[:, None], self.shuffled[:, j]
            found = outputs_of(
                model, self.codec.decode(points.reshape(-1, len(self.grids)))
            ).reshape(len(points), *own.shape)
            curves.append(found[:-1])
            moves.append(np.abs(found[-1] - own).mean(axis=0))
        spread = own.std(axis=0) + 1e-300
        moved = (moves / spread).mean(axis=1)
        return Effects(curves, moved / (moved.sum() or 1), spread)

    def labels(self, j: int) -> list[str]:
        grid = self.grids[j]
        if j in self.codec.values:
            return [as_text(cell) for cell in self.codec.values[j].iloc[grid.astype(int)]]
        if j in self.codec.times:
            return [as_text(cell) for cell in from_days(grid, self.codec.times[j]).dt.floor("min")]
        return [
            f"{float(f'{value:.4g}'):{',' if abs(value) >= 10_000 else ''}.10g}" for value in grid
        ]


def _grid(column: np.ndarray, is_category: bool) -> np.ndarray:
    if is_category:
        counts = np.bincount(column.astype(int))
        common = np.argsort(-counts, kind="stable")[:N_LEVELS]
        return common[counts[common] >= MIN_LEVEL_ROWS].astype(np.float64)
    if not len(values := column[~np.isnan(column)]):
        return values
    grid = np.unique(np.quantile(values, LEVELS, method="nearest"))
    # A column that is mostly one value, such as a debt of 0, shows its effect in the others.
    if len(grid) < 6:
        grid = np.union1d(grid, np.quantile(np.unique(values), LEVELS[1:-1:2], method="nearest"))
    return grid
