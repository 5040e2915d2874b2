"""What a model's output does when one column changes and the others stay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._reading import codec_for
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._tables._times import from_days
from sklearn_pear.report._formats import as_text
from sklearn_pear.report._grids import level_grid, number_grid
from sklearn_pear.report._served import ServedModel

N_ROWS = 300
LEAST_DIGITS = 4
MOST_DIGITS = 15
# Dates or durations that span this many days are shown without their hours.
WHOLE_DAYS_FROM = 30


@dataclass(frozen=True)
class Effects:
    curves: list[np.ndarray]  # per column: (grid points, rows, outputs)
    importance: np.ndarray  # per column: its share of how far the output moves when it is shuffled
    sizes: np.ndarray  # (columns, outputs): the root mean square of those moves
    spread: np.ndarray  # per output, over the rows

    def mean_curve(self, j: int, output: int) -> np.ndarray:
        return self.curves[j][..., output].mean(axis=1)

    def span(self, j: int, output: int) -> float:
        return float(np.ptp(self.mean_curve(j, output))) if len(self.curves[j]) else 0.0


@dataclass(frozen=True)
class Probe:
    """The same questions for each model."""

    codec: Codec
    rows: np.ndarray
    shuffled: np.ndarray
    grids: list[np.ndarray]

    @classmethod
    def of(cls, estimator: Any, X: Any, include_rows: bool, seed: int) -> "Probe":
        codec = codec_for(estimator, X)
        matrix = codec.matrix[: codec.n_background]
        rows = matrix[sample_rows(len(matrix), N_ROWS, seed)]
        grids = []
        for j, column in enumerate(matrix.T):
            if j not in codec.values:
                grids.append(number_grid(column, include_rows))
            elif j in codec.ordered:
                grids.append(np.sort(level_grid(column)))
            else:
                grids.append(level_grid(column))
        return cls(codec, rows, np.random.default_rng(seed).permutation(rows), grids)

    def ask(self, served: ServedModel) -> Effects:
        own = served.outputs(self.codec.decode(self.rows))
        curves = []
        moves = []
        for j, grid in enumerate(self.grids):
            points = np.tile(self.rows, (len(grid) + 1, 1, 1))
            points[:-1, :, j] = grid[:, None]
            points[-1, :, j] = self.shuffled[:, j]
            found = served.outputs(self.codec.decode(points.reshape(-1, len(self.grids))))
            found = found.reshape(len(points), *own.shape)
            curves.append(found[:-1])
            moves.append(found[-1] - own)
        spread = own.std(axis=0) + 1e-300
        moved = (np.abs(moves).mean(axis=1) / spread).mean(axis=1)
        sizes = np.sqrt(np.square(moves).mean(axis=1))
        return Effects(curves, moved / (moved.sum() or 1), sizes, spread)

    def is_category(self, j: int) -> bool:
        return j in self.codec.values

    def labels(self, j: int) -> list[str]:
        grid = self.grids[j]
        if not len(grid):
            return []
        if self.is_category(j):
            return [as_text(cell) for cell in self.codec.values[j].iloc[grid.astype(int)]]
        if j in self.codec.times:
            unit = "D" if np.ptp(grid) >= WHOLE_DAYS_FROM else "min"
            return [as_text(cell) for cell in from_days(grid, self.codec.times[j]).dt.floor(unit)]
        # The fewest digits that tell the ends apart.
        for digits in range(LEAST_DIGITS, MOST_DIGITS + 1):
            labels = [_rounded(value, digits) for value in grid]
            if len(grid) == 1 or labels[0] != labels[-1]:
                break
        return labels

    def places(self, j: int) -> list[float]:
        """Where each value lies on its axis, from 0 to 1, too roughly to give the value away."""
        grid = self.grids[j]
        if len(grid) < 2 or self.is_category(j):
            return []
        return ((grid - grid[0]) / np.ptp(grid)).round(3).tolist()


def _rounded(value: float, digits: int) -> str:
    rounded = float(f"{value:.{digits}g}")
    separator = "," if abs(value) >= 10_000 else ""  # a year has none
    return f"{rounded:z{separator}.{MOST_DIGITS}g}"
